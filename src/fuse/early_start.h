// On CUDA, MLX hands nothing to the device until it has encoded 100 nodes, or the whole graph.
#pragma once

#include "fuse/walk.h"

namespace strided {

// Has a few of our first nodes submit what is encoded, so that the device works while the host
// encodes the rest. The graph above `stops` must be held by the roots alone.
void start_early(ArrayRefs roots, ArrayRefs stops);

}  // namespace strided
