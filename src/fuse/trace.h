// Lowers the graph that `compile` has traced. Nothing else will see its nodes, and it is never
// differentiated, so it can be rewritten more freely than a live one.
#pragma once

#include <span>

#include "mlx/array.h"

namespace strided {

namespace mx = mlx::core;

// Points each result that depends on the trace's arguments at a lowered graph of the same value.
void lower_trace(std::span<mx::array* const> results);

}  // namespace strided
