// Finds the small, independent regions of a trace that can run as one node.
#pragma once

#include <span>

#include "fuse/walk.h"

namespace strided {

// Fewer save less than the batch's own nodes cost.
inline constexpr size_t kMinBatchMembers = 4;

// Of a graph that is not lowered yet: small reductions that a long chain of scalar ops combines, as
// in a global norm. While they are held, each becomes a region of its own, which a batch can take.
// Otherwise each region has a few of them, and waits for the one before.
Arrays reductions_to_batch(std::span<mx::array* const> roots, ArrayRefs stops);

// The graph above `stops` must be held by the roots alone, and must never be differentiated.
void batch_regions(std::span<mx::array* const> roots, ArrayRefs stops);

}  // namespace strided
