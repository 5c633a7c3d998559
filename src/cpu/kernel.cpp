#include "cpu/kernel.h"

#include <atomic>
#include <list>
#include <optional>
#include <stdexcept>

#include "cpu/plan/interior.h"
#include "cpu/run/autotune.h"

namespace strided::cpu {
namespace {

// Many a loop never runs again, so the first run tunes nothing.
constexpr int64_t kTuningRun = 2;

Sizes machine_sizes() { return {.caches = machine_caches()}; }

}  // namespace

// One loop, and the way to run it.
struct Piece {
  Piece(const Loop& given, const Overrides& overrides) {
    Loop own = adapted(given);
    if (kFirstOperandBase + own.operand_count() > kMaxBases ||
        std::ssize(own.body.steps) > kMaxAdaptedSteps) {
      throw std::logic_error(
          "[mlx_strided] a loop must be within kMaxOperands and kMaxSteps, got " +
          std::to_string(own.operand_count()) + " and " + std::to_string(own.body.steps.size()) +
          ".");
    }
    first.plan = first_plan(own, overrides, machine_sizes());
    first.prefetch = first.plan->prefetch;
    if (!overrides.map_kind && is_worth_tuning(own)) loop = std::move(own);
  }

  void run(std::span<std::byte* const> buffers) const noexcept {
    if (loop && ++runs == kTuningRun) {
      tuned = run_and_tune(*loop, first, machine_sizes(), buffers);
      way = &tuned;
      return;
    }
    const Way& best = *way;
    run_plan(*best.plan, best.prefetch, buffers);
  }

  std::optional<Loop> loop;  // if it is tuned
  Way first;
  mutable Way tuned;
  // No caller waits for the one that tunes, and so neither does a forked child.
  mutable std::atomic<const Way*> way = &first;
  mutable std::atomic<int64_t> runs = 0;
};

struct Kernel {
  std::list<Piece> pieces;
};

std::shared_ptr<const Kernel> prepare(const Loop& given, const Overrides& overrides) {
  auto kernel = std::make_shared<Kernel>();
  for (const Loop& loop : with_edges_apart(given)) kernel->pieces.emplace_back(loop, overrides);
  return kernel;
}

PlanSummary summarize(const Kernel& kernel) {
  const Piece& piece = kernel.pieces.front();
  const Plan& plan = *piece.first.plan;
  const CpuTiling& tiling = plan.tiling;
  std::string tile;
  for (const int64_t side : tiling.tile) tile += (tile.empty() ? "" : "x") + std::to_string(side);
  const int64_t tiles = plan.grid.kept_tiles() * plan.grid.tiles_per_row();
  std::string detail = instruction_set() + ", " + std::to_string(tiles) +
                       (tiles == 1 ? " tile of " : " tiles of ") + (tile.empty() ? "1" : tile);
  const bool folds = !plan.passes[0].totals.empty();
  if (folds) {
    detail += tiling.folds_columns ? ", lanes along rows" : ", lanes across rows";
    if (plan.parts > 1) detail += ", in " + std::to_string(plan.parts) + " parts each";
    if (plan.segments > 1) detail += ", " + std::to_string(plan.segments) + " segments";
  }
  if (plan.prefetch != Prefetch::None) detail += ", prefetching";
  if (plan.streams) detail += ", streaming";
  if (piece.loop) detail += ", autotuned";
  if (kernel.pieces.size() > 1) detail += ", edges apart";
  return {tiling.kind == KernelKind::Reduce && !folds ? KernelKind::Rows : tiling.kind, detail};
}

void run(const Kernel& kernel, std::span<std::byte* const> buffers) noexcept {
  for (const Piece& piece : kernel.pieces) piece.run(buffers);
}

}  // namespace strided::cpu
