// Divides by a power of two with a product, which has the same bits and takes a tenth of the time.
#pragma once

#include "fuse/walk.h"

namespace strided {

// The walked graph must be held by its roots alone. The walk is then stale.
void multiply_by_exact_reciprocals(const Walk& walk);

}  // namespace strided
