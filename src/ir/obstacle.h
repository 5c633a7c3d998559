// Why a region cannot be one program.
#pragma once

#include <cstdint>
#include <vector>

namespace strided {

struct Obstacle {
  enum Reason : uint8_t {
    Reshape,    // it mixes the axes that the loop runs along
    Reduction,  // it would be repeated, or runs along other axes than another one
    Pieces,     // they cross a reduced axis, or are too many
    Costly,     // it would be recomputed: under a broadcast, or for several pieces or places
    Update,     // it is stored into its base, which must be a root
    TooLarge,   // past kMaxOperands or kMaxSteps; no one node is at fault
  };
  Reason reason;
  int node;  // which must become an input
};

// Each piece may have its own obstacle. Finding them one at a time would take quadratic time.
using Obstacles = std::vector<Obstacle>;

}  // namespace strided
