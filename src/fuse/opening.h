// Rewrites, in place, the nodes that our kernels run only once they are spelt out in plain ops.
#pragma once

#include "fuse/cost.h"
#include "fuse/walk.h"

namespace strided {

// True if it rewrote any. The walk is then stale. Inside a transform the `mx.fast` ops stay, unless
// it is the one that `cost` lowers once: MLX has a better gradient for them than for their steps.
bool open_ops(const Walk& walk, const CostRule& cost);

}  // namespace strided
