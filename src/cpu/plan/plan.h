// One way to run a loop: its tiles, and what is done on each.
#pragma once

#include <memory>
#include <vector>

#include "cpu/plan/block_program.h"
#include "cpu/plan/footprints.h"
#include "cpu/plan/grid.h"

namespace strided::cpu {

// The totals of one Reduce or Scan step, one for each row of a tile.
struct Totals {
  int64_t offset;  // in scratch
  int item_bytes;
  Address identity;
  Microkernel start;  // splats the identity
  Microkernel join;
};

// One walk over the rows of a tile, which folds, stores or both. A map has one, which stores.
struct Pass {
  BlockProgram row_steps;  // computes what the pass needs that has one value for each row
  std::vector<Transfer> loads;
  BlockProgram element_steps;
  std::vector<Transfer> stores;
  std::vector<Totals> totals;
};

struct Plan {
  const MoveKernels* movers;
  CpuTiling tiling;
  Grid grid;
  std::vector<int> buffers;  // of each operand
  std::vector<uint64_t> constants;
  int64_t work = 0;  // in bytes moved, or the arithmetic that takes as long
  bool streams = false;
  bool is_serial = false;              // updates that may land on one item are made in order
  Prefetch prefetch = Prefetch::None;  // until timing shows a better
  int64_t tails_offset = 0;            // of Stream::tails, in scratch

  std::vector<Footprints> footprints;  // for each tile shape; none for a loop that stays in cache

  BlockProgram uniform_steps;  // the same for every tile, so each thread runs them once
  std::vector<Transfer> row_loads;
  std::vector<Pass> passes;
  std::vector<Transfer> row_stores;
  TileShape rows;  // the rows of a tile, as one line

  // With few rows, each is cut into segments that threads fold apart. Their totals wait in the
  // caller's scratch, from `partials_offset` on, and are joined in order.
  int64_t segments = 1;
  int64_t partials_offset = 0;
  int64_t totals_offset = 0;  // all Totals lie in this range
  int64_t totals_bytes = 0;

  // So many neighbouring totals are the parts of one row's (parted_rows.h).
  int64_t parts = 1;
  int64_t parts_offset = 0;  // of a copy of them, in scratch
};

// What holds for a loop however it is tiled.
struct Traits {
  Schedule schedule;
  int walks;      // over each element
  int64_t work;   // as in Plan
  bool uncached;  // as in TilingRequest
  bool streams;
  bool fetches;  // until timing shows otherwise
  int64_t core_cache_bytes;
  bool is_parted = false;  // the loop comes from with_parted_rows
};

// Null if it does not fit in scratch. `extents` are the loop's or, for a plan that is quick to
// build and only to estimate, one tile's.
std::unique_ptr<const Plan> build_plan(const Loop& loop, const Traits& traits, CpuTiling tiling,
                                       const Dims& extents);

}  // namespace strided::cpu
