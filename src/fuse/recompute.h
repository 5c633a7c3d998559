// Moves a shared value's steps into the regions that read it, where that costs less than storing
// it.
#pragma once

#include "fuse/walk.h"

namespace strided {

// The graph above `stops` must be held by the roots alone.
void recompute_shared_values(ArrayRefs roots, ArrayRefs stops);

}  // namespace strided
