// A block program runs some of a body's steps over a tile, one block at a time.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "cpu/plan/tile.h"

namespace strided::cpu {

enum class Columns : uint8_t {
  Dense,  // an item for each
  Chunk,  // all equal, held as one chunk
  Item,   // all equal, held as one item
};

// Where a value is, over a tile.
struct Location {
  Address address;
  int item_bytes = 0;
  Columns columns = Columns::Dense;
  int64_t line_bytes = 0;
  Dims plane_bytes;  // empty if all are 0
  // In an operand, whole chunks may be read up to this offset from its origin, and none written.
  int64_t readable_end = 0;
  bool streams = false;
  int64_t column_bytes = item_bytes;  // only a gather or a scatter takes another

  [[nodiscard]] bool in_operand() const { return address.base >= kFirstOperandBase; }
};

struct BlockProgram {
  // Every value has a view. A register's is fixed, and a ref's follows the block.
  struct Register {
    uint16_t view;
    int64_t offset;
    int64_t chunk_bytes;
    int64_t line_bytes;
  };
  struct MemoryRef {
    Location place;
    uint16_t view;
    // If not 0, a register that stands in where a block ends inside a chunk.
    uint16_t stand_in = 0;
    bool is_written = false;
    bool in_next_tile = false;  // a fold prefetches it
  };
  // A view that is copied to a ref's place after each block.
  struct Drain {
    size_t ref;
    uint16_t view;
    bool can_be_direct = false;  // the step that makes the view can stream it instead
  };
  struct Instruction {
    Microkernel microkernel;
    Args args;
    bool each_line;     // false: one line serves the block
    bool each_column;   // false: one chunk serves the blocks to its right as well
    int work_per_item;  // as Prefetcher counts it
  };

  // A step is read or written once. Each fold and each store may take two refs more.
  static constexpr int kMaxRefs = kMaxAdaptedSteps + 2 * kMaxBases;
  // View 0 points at nothing in particular. Each step, operand and output takes at most three more.
  static constexpr int kMaxViews = 1 + 3 * kMaxRefs;

  Block block{};
  std::vector<Register> registers;
  std::vector<MemoryRef> refs;
  std::vector<Instruction> code;
  std::vector<Drain> drains;
};

struct BlockRequest {
  struct Output {
    int step;
    Location place;
  };
  struct Fold {
    int step;  // a Reduce
    Location totals;
    Address identity;
  };

  Block plane;                  // the largest
  bool ragged = false;          // some lines end inside a chunk
  int fetching_programs = 0;    // that share the fetch of the next tile, if there is one
  bool folds_prefetch = false;  // what they read in place, which takes less work than a prefetcher
  bool stores_after_loads = false;  // an output may overwrite what another is made from
  FoldAxis fold_axis = FoldAxis::Lines;
  std::vector<std::optional<Location>> inputs;   // for each step; the others are computed
  std::vector<std::optional<Location>> indexed;  // the operand of each Gather and Scatter step
  std::vector<std::optional<Location>> carried;  // the totals so far of each Scan step
  std::vector<Output> outputs;
  std::vector<Fold> folds;
};

BlockProgram compile_blocks(const Body& body, BlockRequest request, ScratchLayout& scratch);

}  // namespace strided::cpu
