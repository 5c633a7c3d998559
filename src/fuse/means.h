// MLX spells a mean as a sum times 1/n, each in the array's dtype. In float16 the sum overflows at
// 65504, and 1/n is subnormal past 16384 items. So a float16 mean or variance counts as one op,
// which works in float32.
#pragma once

#include "fuse/walk.h"

namespace strided {

// Rewrites such nodes in place, whoever holds the nodes below them. True if the graph must be
// walked again.
//
// Where float16 holds 1/n too coarsely, a mean cannot be told from a sum times some other small
// number, or 0. Those nodes become opaque, so that they keep MLX's very value.
bool widen_float16_means(Walk& walk);

}  // namespace strided
