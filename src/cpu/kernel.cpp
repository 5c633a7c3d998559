#include "cpu/kernel.h"

#include <array>
#include <atomic>
#include <chrono>
#include <mutex>
#include <optional>
#include <stdexcept>

#include "cpu/planner.h"
#include "cpu/race.h"

namespace strided::cpu {

struct Kernel {
  Kernel(Loop given, const Overrides& overrides)
      : plans{first_plan(given, overrides)}, leader(Way{0, plans[0]->prefetch}), race(leader) {
    if (!overrides.map_kind && is_worth_racing(given)) loop = std::move(given);
  }

  // They are planned late, since many a loop never runs again.
  void add_rivals() const noexcept {
    try {
      for (auto& plan : rival_plans(*loop, *plans[0])) plans[plan_count++] = std::move(plan);
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the first plan serves
    }
  }

  std::optional<Loop> loop;  // if it is raced
  mutable std::array<std::unique_ptr<const Plan>, 1 + kMaxRivalPlans> plans;
  mutable std::atomic<Way> leader;

  // One caller at a time races. Others do not wait for it, and so neither does a forked child.
  mutable std::mutex racing;
  mutable Race race;
  mutable int plan_count = 1;
  mutable int64_t timed_runs = 0;
};

std::shared_ptr<const Kernel> prepare(const Loop& loop, const Overrides& overrides) {
  if (kFirstOperandBase + loop.operand_count() > kMaxBases ||
      std::ssize(loop.body.steps) > kMaxSteps) {
    throw std::logic_error("[mlx_strided] a loop must be within kMaxOperands and kMaxSteps, got " +
                           std::to_string(loop.operand_count()) + " and " +
                           std::to_string(loop.body.steps.size()) + ".");
  }
  return std::make_shared<Kernel>(adapted(loop), overrides);
}

PlanSummary summarize(const Kernel& kernel) {
  const Plan& plan = *kernel.plans[0];
  const Tiling& tiling = plan.tiling;
  std::string tile;
  for (const int64_t side : tiling.tile) tile += (tile.empty() ? "" : "x") + std::to_string(side);
  const int64_t tiles = plan.grid.kept_tiles() * plan.grid.tiles_per_row();
  std::string detail = instruction_set() + ", " + std::to_string(tiles) +
                       (tiles == 1 ? " tile of " : " tiles of ") + (tile.empty() ? "1" : tile);
  if (tiling.kind == KernelKind::Reduce) {
    detail += tiling.folds_columns ? ", lanes along rows" : ", lanes across rows";
    if (plan.segments > 1) detail += ", " + std::to_string(plan.segments) + " segments";
  }
  if (plan.prefetch != Prefetch::None) detail += ", prefetching";
  if (plan.streams) detail += ", streaming";
  if (kernel.loop) detail += ", raced";
  return {tiling.kind, detail};
}

void run(const Kernel& kernel, std::span<std::byte* const> buffers) noexcept {
  const auto run_way = [&](Way way) { run_plan(*kernel.plans[way.plan], way.prefetch, buffers); };
  std::unique_lock turn(kernel.racing, std::defer_lock);
  if (!kernel.loop || !turn.try_lock()) return run_way(kernel.leader);
  if (++kernel.timed_runs == Race::kOpeningRuns) kernel.add_rivals();
  const auto start = std::chrono::steady_clock::now();
  run_way(kernel.race.next());
  const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
  kernel.race.record(taken.count(), kernel.plan_count);
  kernel.leader = kernel.race.leader();
}

}  // namespace strided::cpu
