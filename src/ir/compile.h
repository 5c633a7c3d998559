// From a region to its program. The compiler walks from the root down with an affine map from the
// loop's coordinates to each node's, so views end up in the loads.
// - A reshape that splits an axis splits the loop's. One that would make the map non-affine ends
//   the region. A final reshape is free: its operand is stored row-major.
// - Concatenations, pads and slice updates cut the loop into parts. Up to 8 equal parts are joined
//   into one loop with several stores, so RoPE reads its input once. A second program takes them as
//   wrapped and masked loads, and the strides decide between the two.
// - An index is a value, by which a load or a store jumps. A scatter is its base and then a loop
//   over its updates, unless each item can be computed by itself (scatter_forms.h).
// - A reduction adds loop axes, or takes those that its result is broadcast back along. Of two in a
//   part that disagree, the earlier ends the region (cuts.h).
#pragma once

#include <cstdint>
#include <variant>
#include <vector>

#include "ir/obstacle.h"
#include "ir/program.h"
#include "ir/region.h"

namespace strided {

// They give the same values. The first has the fewest parts.
using Programs = std::vector<Program>;

std::variant<Programs, Obstacles> compile(const Region& region);

}  // namespace strided
