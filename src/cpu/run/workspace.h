// What one thread needs to work on a tile, and the two kinds of work.
#pragma once

#include "cpu/plan/block_program.h"
#include "cpu/run/prefetcher.h"

namespace strided::cpu {

struct Workspace : Position {
  const MoveKernels* movers;
  Prefetcher prefetcher;
  Stream stream;

  [[nodiscard]] std::byte* scratch(int64_t offset) const { return origins[kScratchBase] + offset; }
};

void run_transfers(const std::vector<Transfer>& transfers, Workspace& workspace);
void run_blocks(const BlockProgram& program, const TileShape& shape, Workspace& workspace);

}  // namespace strided::cpu
