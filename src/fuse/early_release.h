// MLX runs a node as late as its depth in the graph allows. Fusion makes a chain shallow, so the
// terms of a running total, or the operands of weights' gradients, would all wait for the end.
#pragma once

#include "fuse/walk.h"

namespace strided {

// Where that would raise the peak memory, makes later nodes wait for those that free some. No
// transform may follow: it would send a cotangent of zeros along such a wait.
void release_early(ArrayRefs roots, const Walk::Rules& rules);

}  // namespace strided
