// What MLX's transforms are doing. It exports none of their state, so these probe its behaviour.
#pragma once

#include <functional>
#include <vector>

#include "mlx/array.h"

namespace strided {

namespace mx = mlx::core;

// Whether a transform, such as `mx.grad` or `mx.compile`, is calling its function.
bool in_transform();

// Whether `mx.compile(shapeless=True)` is tracing.
bool in_shapeless_trace();

// False after `mx.disable_compile`, and on a device that MLX cannot compile for.
bool is_compile_enabled();

// Calls `function` through `mx.compile`, which then forgets the trace.
std::vector<mx::array> compile_once(
    std::function<std::vector<mx::array>(const std::vector<mx::array>&)> function,
    const std::vector<mx::array>& inputs, bool shapeless);

// Whether a transform that is under way may hold the node, and expect its inputs to stay.
bool may_be_on_a_tape(const mx::array& array);

}  // namespace strided
