#include "cpu/plan/estimate.h"

#include <algorithm>

#include "cpu/plan/runs.h"

namespace strided::cpu {
namespace {

// These were set with the sweep benchmark, on a Zen 5 EPYC.
constexpr double kMemoryByteCycles = 0.1;
constexpr double kCrowdingWeight = 0.5;
constexpr double kTileCycles = 400;
constexpr double kMoveCallCycles = 40;
constexpr double kBlockCycles = 80;
constexpr double kStepCallCycles = 25;
constexpr double kStepLineCycles = 2;
constexpr double kWorkCycles = 0.025;
constexpr double kMinChunkCycles = 1.5;
// Of joining lanes to totals: for each line when they run along rows, and else for each chunk.
constexpr double kLineJoinCycles = 20;
constexpr double kChunkJoinCycles = 6;
// For each byte of a reduction's staged tile. None of a tile of the first size leaves L1 between
// its copy and its fold, and all of one of the second does.
constexpr double kSpilledByteCycles = 0.04;
constexpr double kNoSpillBytes = 32 << 10;
constexpr double kFullSpillBytes = 128 << 10;

double cycles_of(const std::vector<Transfer>& transfers) {
  double cycles = 0;
  for (const Transfer& transfer : transfers) {
    for (const Move& move : transfer.moves[0]) {
      int64_t calls = 1;
      for (const MoveAxis& axis : move.outer) calls *= axis.extent;
      cycles += static_cast<double>(calls) * (kMoveCallCycles + move.cycles);
    }
  }
  return cycles;
}

double cycles_of(const BlockProgram& program, const TileShape& shape, double join_lines = 0,
                 double join_chunks = 0) {
  if (program.refs.empty()) return 0;
  const auto down = static_cast<double>(ceil_div(shape.lines, program.block.lines));
  const auto across = static_cast<double>(ceil_div(shape.width, program.block.width));
  const double block_lines = static_cast<double>(shape.lines) / down;
  const double block_chunks = static_cast<double>(ceil_div(shape.width, kChunkItems)) / across;
  double block = kBlockCycles + join_lines * block_lines + join_chunks * block_chunks;
  const auto add_step = [&](double lines, double chunks, int work_per_item) {
    const double chunk = std::max(kMinChunkCycles, kWorkCycles * work_per_item * kChunkItems);
    block += kStepCallCycles + lines * (kStepLineCycles + chunks * chunk);
  };
  for (const BlockProgram::Instruction& step : program.code)
    add_step(step.each_line ? block_lines : 1, step.each_column ? block_chunks : 1,
             step.work_per_item);
  for (const BlockProgram::MemoryRef& ref : program.refs) {
    // A result is copied out if it streams, or ends inside a chunk.
    if (ref.is_written && (ref.place.streams || ref.stand_in != 0))
      add_step(block_lines, block_chunks + kStepLineCycles, ref.place.item_bytes);
  }
  return down * across * static_cast<double>(volume(shape.planes)) * block;
}

double spill_cycles(double bytes) {
  const double fraction = (bytes - kNoSpillBytes) / (kFullSpillBytes - kNoSpillBytes);
  return kSpilledByteCycles * bytes * std::clamp(fraction, 0.0, 1.0);
}

}  // namespace

Estimate estimate(const Loop& loop, const Plan& plan) {
  const CpuTiling& tiling = plan.tiling;
  const std::vector<Traversal> accesses = traversals_of(loop, plan.streams);
  double tiles_per_row = 1;
  for (int axis = loop.kept_rank; axis < loop.rank(); ++axis)
    tiles_per_row *= static_cast<double>(ceil_div(loop.extents[axis], tiling.tile[axis]));
  const auto cached = static_cast<double>(cached_bytes(tiling.tile, accesses));
  // The more of L2 a tile takes, the more of it is evicted between its prefetch and its use.
  const double crowding = cached / static_cast<double>(Caches{}.core_bytes);
  const double memory =
      kMemoryByteCycles * traffic_bytes(tiling.tile, accesses) * (1 + kCrowdingWeight * crowding);
  double for_tile = kTileCycles;
  double for_rows = cycles_of(plan.row_loads) + cycles_of(plan.row_stores);
  Estimate result{};
  for (const Pass& pass : plan.passes) {
    const auto folds = static_cast<double>(pass.totals.size());
    for_tile += cycles_of(pass.loads) + cycles_of(pass.stores) +
                cycles_of(pass.element_steps, plan.grid.shapes()[0],
                          tiling.folds_columns ? folds * kLineJoinCycles : 0,
                          tiling.folds_columns ? 0 : folds * kChunkJoinCycles);
    for_rows += cycles_of(pass.row_steps, plan.rows);
    for (const BlockProgram::Instruction& step : pass.element_steps.code)
      result.floor += step.each_column ? std::max(kMinChunkCycles / kChunkItems,
                                                  kWorkCycles * step.work_per_item)
                                       : 0;
  }
  for (const Traversal& access : accesses)
    result.floor +=
        kMemoryByteCycles * item_bytes(access.operand->type) / static_cast<double>(access.reuse);
  const auto stages = [](const Pass& pass) { return !pass.loads.empty(); };
  if (!loop.body.reduces()) {
    for_tile += memory;
  } else if (std::ranges::any_of(plan.passes, stages)) {
    for_tile += memory + spill_cycles(cached);
  } else {
    for_tile = std::max(for_tile, memory);  // a fold in place computes while it waits
  }
  result.expected =
      (for_tile + for_rows / tiles_per_row) / static_cast<double>(volume(tiling.tile));
  return result;
}

}  // namespace strided::cpu
