// What one thread needs to work on a tile.
#pragma once

#include "cpu/lookahead.h"
#include "cpu/tile.h"

namespace strided::cpu {

struct Workspace {
  const MoveLeaves* leaves;
  std::array<std::byte*, kMaxBases> origins;
  const Tile* tile;
  const Tile* next_tile;
  Prefetch prefetch;
  Lookahead lookahead;
  Stream stream;

  [[nodiscard]] std::byte* at(Address address, const Tile& of) const {
    return origins[address.base] + (of.offsets[address.base] + address.offset);
  }
  [[nodiscard]] std::byte* at(Address address) const { return at(address, *tile); }
  [[nodiscard]] std::byte* scratch(int64_t offset) const { return origins[kScratchBase] + offset; }
};

}  // namespace strided::cpu
