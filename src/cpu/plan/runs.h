// How a tile lies in the memory of its operands.
#pragma once

#include <cstdint>
#include <vector>

#include "loop/loop.h"

namespace strided::cpu {

// A shorter run is mostly partial lines, which cannot stream (layouts benchmark, EPYC).
inline constexpr int64_t kMinStreamedRunBytes = 256;
// The same for a run of whole lines (layouts benchmark, Emerald Rapids).
inline constexpr int64_t kMinAlignedRunBytes = 128;

// An operand, as the search for a tile sees it.
struct Traversal {
  const Operand* operand;
  std::vector<int> axes;  // from the smallest stride up
  int64_t reuse;          // coordinates for each of its items
  bool is_store;
  bool may_stream;
};

// Of the operands that move through memory. Stores come first, and so win ties.
std::vector<Traversal> traversals_of(const Loop& loop, bool streams);

// Gaps of under a line count as part of a run.
struct Runs {
  int64_t bytes;
  int64_t count = 1;
  bool streams;

  Runs(const Dims& tile, const Traversal& access);
};

// Whether each tile of `store` starts with a cache line, if its buffer does.
bool starts_lines(const Loop& loop, const Dims& tile, const Operand& store);
// Whether each of its runs also starts and ends with one.
bool has_whole_lines(const Loop& loop, const Dims& tile, const Operand& store);

// The cache that the lines of a tile take. Streamed stores take none.
int64_t cached_bytes(const Dims& tile, const std::vector<Traversal>& accesses);

// The time that memory takes over a tile, as the bytes of long runs that it moves in as long.
double traffic_bytes(const Dims& tile, const std::vector<Traversal>& accesses);

}  // namespace strided::cpu
