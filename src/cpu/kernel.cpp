#include "cpu/kernel.h"

#include <atomic>
#include <optional>
#include <stdexcept>

#include "cpu/run/autotune.h"

namespace strided::cpu {
namespace {

// Many a loop never runs again, so the first run tunes nothing.
constexpr int64_t kTuningRun = 2;

Sizes machine_sizes() { return {.caches = machine_caches()}; }

}  // namespace

struct Kernel {
  Kernel(Loop given, const Overrides& overrides) {
    first.plan = first_plan(given, overrides, machine_sizes());
    first.prefetch = first.plan->prefetch;
    if (!overrides.map_kind && is_worth_tuning(given)) loop = std::move(given);
  }

  std::optional<Loop> loop;  // if it is tuned
  Way first;
  mutable Way tuned;
  // No caller waits for the one that tunes, and so neither does a forked child.
  mutable std::atomic<const Way*> way = &first;
  mutable std::atomic<int64_t> runs = 0;
};

std::shared_ptr<const Kernel> prepare(const Loop& given, const Overrides& overrides) {
  Loop loop = adapted(given);
  if (kFirstOperandBase + loop.operand_count() > kMaxBases ||
      std::ssize(loop.body.steps) > kMaxAdaptedSteps) {
    throw std::logic_error("[mlx_strided] a loop must be within kMaxOperands and kMaxSteps, got " +
                           std::to_string(loop.operand_count()) + " and " +
                           std::to_string(loop.body.steps.size()) + ".");
  }
  return std::make_shared<Kernel>(std::move(loop), overrides);
}

PlanSummary summarize(const Kernel& kernel) {
  const Plan& plan = *kernel.first.plan;
  const CpuTiling& tiling = plan.tiling;
  std::string tile;
  for (const int64_t side : tiling.tile) tile += (tile.empty() ? "" : "x") + std::to_string(side);
  const int64_t tiles = plan.grid.kept_tiles() * plan.grid.tiles_per_row();
  std::string detail = instruction_set() + ", " + std::to_string(tiles) +
                       (tiles == 1 ? " tile of " : " tiles of ") + (tile.empty() ? "1" : tile);
  const bool folds = !plan.passes[0].totals.empty();
  if (folds) {
    detail += tiling.folds_columns ? ", lanes along rows" : ", lanes across rows";
    if (plan.segments > 1) detail += ", " + std::to_string(plan.segments) + " segments";
  }
  if (plan.prefetch != Prefetch::None) detail += ", prefetching";
  if (plan.streams) detail += ", streaming";
  if (kernel.loop) detail += ", autotuned";
  return {tiling.kind == KernelKind::Reduce && !folds ? KernelKind::Rows : tiling.kind, detail};
}

void run(const Kernel& kernel, std::span<std::byte* const> buffers) noexcept {
  if (kernel.loop && ++kernel.runs == kTuningRun) {
    kernel.tuned = run_and_tune(*kernel.loop, kernel.first, machine_sizes(), buffers);
    kernel.way = &kernel.tuned;
    return;
  }
  const Way& way = *kernel.way;
  run_plan(*way.plan, way.prefetch, buffers);
}

}  // namespace strided::cpu
