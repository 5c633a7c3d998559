// What the `mx.fast` ops compute, in plain ops: in float32, and rounded where MLX rounds.
#pragma once

#include "host/fast_ops.h"

namespace strided {

// One for each of the node's results. No two share a node of x's size, which would be stored.
Arrays spelt_out(const FastOp& op, const mx::array& node);

}  // namespace strided
