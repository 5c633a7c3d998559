// What a loop will cost, for choosing among ways to compute the same values.
#pragma once

#include "loop/loop.h"

namespace strided {

// Its time, as the bytes that a copy would move meanwhile.
double estimate_cost(const Loop& loop, bool on_gpu);

}  // namespace strided
