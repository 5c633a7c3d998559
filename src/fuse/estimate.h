// What a region will cost, for choosing among ways to cut one graph.
#pragma once

#include "runtime/executable.h"

namespace strided {

// Its time on row-major inputs, as the bytes that a copy would move meanwhile. It is infinite if
// the region has obstacles.
double estimate_cost(const Executable& executable, const mx::Stream& stream);

}  // namespace strided
