// What MLX's transforms are doing. It exports none of their state, so these probe its behaviour.
#pragma once

#include "mlx/array.h"

namespace strided {

namespace mx = mlx::core;

// Whether a transform, such as `mx.grad` or `mx.compile`, is calling its function.
bool in_transform();

// Whether `mx.compile(shapeless=True)` is tracing.
bool in_shapeless_trace();

// Whether a transform that is under way may hold the node, and expect its inputs to stay.
bool may_be_on_a_tape(const mx::array& array);

}  // namespace strided
