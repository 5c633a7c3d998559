#include "plan/gpu_plan.h"

#include <algorithm>
#include <stdexcept>

#include "plan/gpu_launch.h"
#include "plan/rewrite.h"
#include "plan/simplify.h"

namespace strided {
namespace {

// From this size a dense loop of odd length takes a second launch for its last few items, so that
// the rest moves in whole accesses (benchmarks/dense.py, H100).
constexpr int64_t kMinItemsForTail = int64_t{1} << 20;
// Rows up to this length are written out as a map, which can also use tiles
// (benchmarks/reductions.py, H100).
constexpr int64_t kMaxUnrolledRow = 4;
constexpr int64_t kMaxUnrolledRowForTiles = 8;
// When rows are split into shares (`layouts` and benchmarks/reductions.py, H100).
constexpr int kSplitBelowBusy = 3;  // a third of the reduce kernel's threads saturate memory
constexpr int kBusyWaves = 4;       // so that the last wave is a small part of the time
constexpr int kMinRoundsInShare = 2;
// Partial results stay under 2% of the input, for 8-byte keys and 1-byte items too.
constexpr int64_t kMinItemsInShare = 512;

class Planner {
 public:
  Planner(const DeviceLimits& limits, const Overrides& overrides)
      : limits_(limits), overrides_(overrides) {}

  void add(const Loop& loop) {
    if (!loop.body.reduces()) return add_map(loop);
    if (loop.kept_rank > 0 && loop.reduced_size() <= kMaxUnrolledRowForTiles) {
      const std::optional<Loop> map = unroll_rows(loop);
      if (map && (loop.reduced_size() <= tune("T_UNROLL", kMaxUnrolledRow) || wants_tiles(*map))) {
        add_map(*map);
        plan.launches.back().detail += ", each reduced row written out";
        return;
      }
    }
    GpuLaunch whole = plan_folds(loop, 1);
    const int64_t shares = shares_for(whole);
    const auto folds = std::ranges::count(loop.body.steps, StepKind::Reduce, &Step::kind);
    if (shares > 1 && loop.operand_count() + folds <= kMaxOperands) return add_split(loop, shares);
    plan.launches.push_back(std::move(whole));
  }

  GpuPlan plan;

 private:
  [[nodiscard]] GpuLaunch plan_folds(const Loop& loop, int64_t shares) const {
    const bool wide = overrides_.wide_indices;
    const int64_t share_items = shares > 1 ? loop.kept_size() : 0;
    std::optional<GpuLaunch> tiled;
    if (wants_tile_folds(loop)) tiled = plan_tiles(loop, limits_, wide, shares, share_items);
    GpuLaunch launch =
        tiled ? std::move(*tiled) : plan_reduce(loop, limits_, wide, shares, share_items);
    if (shares > 1) launch.detail += ", " + std::to_string(shares) + " shares";
    return launch;
  }

  [[nodiscard]] int64_t shares_for(const GpuLaunch& whole) const {
    const int64_t groups = whole.groups[0] * whole.groups[2];
    const bool tiled = whole.skeleton == Skeleton::TileFolds;
    if (groups * (tiled ? 1 : kSplitBelowBusy) >= limits_.busy_groups) return 1;
    const int64_t shares =
        std::min({ceil_div(tune("T_WAVES", kBusyWaves) * limits_.busy_groups, groups),
                  whole.rounds / kMinRoundsInShare, whole.loop.reduced_size() / kMinItemsInShare});
    // Shares hold whole rounds, so fewer may be needed.
    return shares < 2 ? 1 : ceil_div(whole.rounds, ceil_div(whole.rounds, shares));
  }

  void add_map(const Loop& loop) {
    const bool wide = overrides_.wide_indices;
    if (overrides_.map_kind ? overrides_.map_kind == KernelKind::Tiles : wants_tiles(loop)) {
      if (std::optional<GpuLaunch> tiles = plan_tiles(loop, limits_, wide)) {
        return plan.launches.push_back(std::move(*tiles));
      }
    }
    if (loop.rank() == 1 && loop.extents[0] >= kMinItemsForTail) {
      const int64_t tail = loop.extents[0] % kMaxAccessBytes;
      const Loop bulk = cut(loop, 0, loop.extents[0] - tail);
      if (rows_run(bulk) > rows_run(loop)) {
        plan.launches.push_back(plan_rows(bulk, limits_, wide));
        return plan.launches.push_back(plan_rows(cut(loop, bulk.extents[0], tail), limits_, wide));
      }
    }
    plan.launches.push_back(plan_rows(loop, limits_, wide));
  }

  // Room for `copies` items for each row of the loop, one copy after another.
  Operand reserve(const Loop& loop, Type type, int64_t copies) {
    Operand operand{kScratchBuffer, type, plan.scratch_bytes, Dims(loop.rank())};
    int64_t bytes = item_bytes(type);
    for (int axis = loop.kept_rank - 1; axis >= 0; --axis) {
      operand.strides_bytes[axis] = bytes;
      bytes *= loop.extents[axis];
    }
    plan.scratch_bytes += ceil_div(bytes * copies, kMaxAccessBytes) * kMaxAccessBytes;
    return operand;
  }

  // The first pass becomes a launch that folds shares and one that joins them. What follows it is
  // planned again.
  void add_split(const Loop& loop, int64_t shares) {
    const Schedule when = schedule(loop);
    std::vector<int> folds;
    for (int i = 0; i < std::ssize(loop.body.steps); ++i) {
      if (loop.body.steps[i].kind == StepKind::Reduce && when.pass[i] == 1) folds.push_back(i);
    }
    const auto storing_folds = [&](int64_t copies) {
      Loop pass = loop;
      pass.body.results = folds;
      pass.stores.clear();
      for (const int fold : folds)
        pass.stores.push_back(reserve(loop, loop.body.steps[fold].type, copies));
      return pass;
    };

    Loop partial = storing_folds(shares);
    const bool ends_here = when.passes == 1 && !loop.varies_within_row(loop.stores[0]);
    Loop join = ends_here ? loop : storing_folds(1);
    const std::vector<Operand> joined = join.stores;
    for (auto i = std::ssize(folds) - 1; i >= 0; --i) {
      Operand partials = partial.stores[i];
      partials.strides_bytes.back() = loop.kept_size() * item_bytes(partials.type);
      fold_instead(join, folds[i], partials);
    }
    std::fill(join.extents.begin() + join.kept_rank, join.extents.end(), 1);
    join.extents.back() = shares;
    prune(partial);
    prune(join);
    simplify(join);
    plan.launches.push_back(plan_folds(partial, shares));
    plan.launches.push_back(plan_reduce(join, limits_, overrides_.wide_indices));
    if (ends_here) return;

    Loop rest = loop;
    for (size_t i = 0; i < folds.size(); ++i) load_instead(rest, folds[i], joined[i]);
    prune(rest);
    if (!rest.body.reduces()) rest.kept_rank = rest.rank();
    simplify(rest);
    add(rest);
  }

  const DeviceLimits& limits_;
  const Overrides& overrides_;
};

}  // namespace

int carrier_bytes(const Loop& loop) {
  int bytes = item_bytes(loop.stores[0].type);
  for (const Operand& store : loop.stores) bytes = std::max(bytes, item_bytes(store.type));
  for (const Step& step : loop.body.steps) {
    if (step.kind == StepKind::Load || step.kind == StepKind::Reduce)
      bytes = std::max(bytes, item_bytes(step.type));
  }
  return std::max(bytes, 4);
}

PlanSummary GpuPlan::summary() const {
  std::string text;
  for (const GpuLaunch& launch : launches) {
    const auto [x, y, z] = launch.groups;
    text += (text.empty() ? "" : "; then ") + launch.detail + ", grid " + std::to_string(x) + "x" +
            std::to_string(y * z) + " of " + std::to_string(launch.threads[0]) + "x" +
            std::to_string(launch.threads[1]) + " threads, " + (launch.wide ? "64" : "32") +
            "-bit indices";
  }
  return {kind, text};
}

GpuPlan plan_for_gpu(const Loop& loop, const DeviceLimits& limits, const Overrides& overrides) {
  Planner planner(limits, overrides);
  planner.add(loop);
  const bool tiled = planner.plan.launches[0].skeleton == Skeleton::Tiles;
  planner.plan.kind = tiled ? KernelKind::Tiles : KernelKind::Rows;
  if (loop.body.reduces()) planner.plan.kind = KernelKind::Reduce;
  for (const GpuLaunch& launch : planner.plan.launches) {
    const bool grid_fits = launch.groups[0] < (int64_t{1} << 31) &&
                           std::max(launch.groups[1], launch.groups[2]) <= limits.max_groups_yz;
    if (launch.argument_bytes() <= limits.argument_bytes && grid_fits) continue;
    throw std::invalid_argument(
        "[mlx_strided] a kernel must fit the device's grid and its " +
        std::to_string(limits.argument_bytes) + " bytes of arguments, got " +
        std::to_string(loop.kept_size()) + " results over " + std::to_string(loop.rank()) +
        " axes that cannot be merged, with " + std::to_string(loop.operand_count()) + " operands.");
  }
  return std::move(planner.plan);
}

}  // namespace strided
