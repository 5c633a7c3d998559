// From a region to its program. The compiler walks from the root down with an affine map from the
// loop's coordinates to each node's, so views end up in the loads.
// - A reshape that splits an axis splits the loop's. One that would make the map non-affine ends
//   the region. A final reshape is free: its operand is stored row-major.
// - Concatenations, pads and slice updates cut the loop into parts. Up to 8 equal parts are joined
//   into one loop with several stores, so RoPE reads its input once.
// - A reduction adds loop axes, or takes those that its result is broadcast back along. Of two in a
//   part that disagree, the earlier ends the region (cuts.h).
#pragma once

#include <cstdint>
#include <variant>
#include <vector>

#include "ir/program.h"
#include "ir/region.h"

namespace strided {

// Why a region cannot be one program.
struct Obstacle {
  enum Reason : uint8_t {
    Reshape,    // it mixes the axes that the loop runs along
    Reduction,  // it would be repeated, or runs along other axes than another one
    Pieces,     // they cross a reduced axis, or are too many
    Costly,     // it would be recomputed: under a broadcast, or for several pieces or places
    TooLarge,   // past kMaxOperands or kMaxSteps; no one node is at fault
  };
  Reason reason;
  int node;  // which must become an input
};

// Each piece may have its own obstacle. Finding them one at a time would take quadratic time.
using Obstacles = std::vector<Obstacle>;

std::variant<Program, Obstacles> compile(const Region& region);

}  // namespace strided
