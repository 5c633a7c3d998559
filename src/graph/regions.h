// Cuts a walked graph into regions, and rewrites the root of each.
#pragma once

#include <cstdint>
#include <vector>

#include "graph/walk.h"

namespace strided {

// Leaves a region to MLX if all its arrays are under `min_bytes`, unless MLX's values could be
// wrong. Returns, for each root, whether it still needs a copy to be `row_major`. The walk's
// pointers dangle afterwards.
std::vector<bool> lower_regions(const Walk& walk, int64_t min_bytes, bool row_major);

}  // namespace strided
