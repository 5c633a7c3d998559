// Has MLX's matrix product add what is added to it, where that is all that a kernel would do.
#pragma once

#include "fuse/walk.h"

namespace strided {

// Only in float32 on a GPU, where the product is rounded just as it would be by itself. The graph
// above `stops` must be held by the roots alone.
void add_within_products(ArrayRefs roots, ArrayRefs stops);

}  // namespace strided
