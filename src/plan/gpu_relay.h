// Splits a map whose operands have more orders than one tile serves well. The first map leaves a
// value in the result, where the next replaces it, so no more memory is needed.
#pragma once

#include <vector>

#include "plan/device_limits.h"
#include "plan/loop.h"

namespace strided {

// The maps to run, in order: `map` alone, unless several are predicted to be quicker.
std::vector<Loop> relay(const Loop& map, const DeviceLimits& limits);

}  // namespace strided
