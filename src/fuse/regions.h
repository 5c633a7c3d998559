// Cuts a walked graph into regions, and rewrites the root of each.
#pragma once

#include "fuse/cost.h"
#include "fuse/walk.h"

namespace strided {

// Leaves a region to MLX if `cost` says so, unless MLX's values could be wrong. A root that could
// not be made `row_major` is marked as not pending in the walk, whose vertices are of no further
// use.
void lower_regions(Walk& walk, const CostRule& cost, bool row_major);

}  // namespace strided
