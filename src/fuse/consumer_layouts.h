// MLX copies an operand whose strides its matrix products, convolutions, attention or FFTs cannot
// take. Asking for that copy in the graph lets the region before it write what is wanted.
#pragma once

#include "fuse/cost.h"
#include "fuse/walk.h"

namespace strided {

// True if it added any, which are yet to be lowered. The graph above `stops` must be held by the
// roots alone.
bool request_consumer_layouts(ArrayRefs roots, ArrayRefs stops, const CostRule& cost);

}  // namespace strided
