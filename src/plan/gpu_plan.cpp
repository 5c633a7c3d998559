#include "plan/gpu_plan.h"

#include <algorithm>
#include <stdexcept>

#include "plan/gpu_launch.h"
#include "plan/gpu_relay.h"
#include "plan/rewrite.h"
#include "plan/simplify.h"
#include "plan/tile_storage.h"

namespace strided {
namespace {

// From this size a dense loop of odd length takes a second launch for its last few items, so that
// the rest moves in whole accesses (benchmarks/sizes.py, H100).
constexpr int64_t kMinItemsForTail = int64_t{1} << 20;
// Rows up to this length are written out as a map, which can also use tiles
// (benchmarks/reductions.py, H100).
constexpr int64_t kMaxUnrolledRow = 4;
// In tiles, each of a row's items is then staged apart. Folding in the tile is quicker past this
// many, or twice as many bytes (benchmarks/sweep.py, H100).
constexpr int64_t kMaxUnrolledStages = 4;
// Where those items share a sector, folding is also quicker for items this wide, and for staged
// runs this short (benchmarks/sweep.py, H200).
constexpr int64_t kMinItemBytesToFold = 8;
constexpr int64_t kMaxRunBytesToFold = 8;
// When rows are split into shares (`layouts` and benchmarks/reductions.py, H100).
constexpr int kSplitBelowBusy = 3;  // a third of the reduce kernel's threads saturate memory
constexpr int kBusyWaves = 4;       // so that the last wave is a small part of the time
constexpr int kMinRoundsInShare = 2;
constexpr int64_t kMinInputForPartial = 64;  // so partial results stay under 2% of the input
constexpr int64_t kMinBytesInTwoPassShare = 1000;
// A shorter row is still in the cache when its second pass starts.
constexpr int64_t kMinRoundsToShift = 4;

// Items of a row that share a sector would each stage all of it.
bool interleaves_rows(const Loop& loop) {
  return std::ranges::any_of(loop.loads, [&](const Operand& load) {
    const auto is_in_sector = [](int64_t stride) {
      return stride != 0 && std::abs(stride) < kSectorBytes;
    };
    return streams(loop, load) && std::any_of(load.strides_bytes.begin() + loop.kept_rank,
                                              load.strides_bytes.end(), is_in_sector);
  });
}

bool has_wide_items_or_short_runs(const Loop& map) {
  Tile whole;
  whole.set(map.extents, map.extents);
  for (int i = 0; i < std::ssize(map.loads); ++i) {
    const Operand& load = map.loads[i];
    if (!is_bulky(map, load)) continue;
    if (item_bytes(load.type) >= kMinItemBytesToFold ||
        find_runs(map, i, axes_by_stride(load), whole).bytes[0] <= kMaxRunBytesToFold)
      return true;
  }
  return false;
}

bool stages_cheaply(const Loop& loop, const Loop& map) {
  if (interleaves_rows(loop) && has_wide_items_or_short_runs(map) && wants_tile_folds(loop))
    return false;
  const bool has_bytes = std::ranges::all_of(
      map.loads, [](const Operand& load) { return item_bytes(load.type) == 1; });
  return std::ssize(map.loads) <= kMaxUnrolledStages * (has_bytes ? 2 : 1);
}

int64_t most_shares(const Loop& loop) {
  int64_t input_bytes = 0;
  for (const Operand& load : loop.loads) {
    // Loads from one buffer may be the same items.
    const bool is_first = &load == &*std::ranges::find(loop.loads, load.buffer, &Operand::buffer);
    if (is_first) input_bytes += loop.bytes(load);
  }
  int64_t partial_bytes = 0;
  for (const Step& step : loop.body.steps) {
    if (step.kind == StepKind::Reduce) partial_bytes += item_bytes(step.type);
  }
  return input_bytes / loop.kept_size() / (partial_bytes * kMinInputForPartial);
}

class Planner {
 public:
  Planner(const DeviceLimits& limits, const Overrides& overrides)
      : limits_(limits), overrides_(overrides) {}

  void add(const Loop& loop) {
    if (!loop.body.reduces()) return add_maps(loop);
    if (loop.kept_rank > 0 && loop.reduced_size() <= kMaxUnrolledRow) {
      const std::optional<Loop> map = unroll_rows(loop);
      if (map && (!wants_tiles(*map) || stages_cheaply(loop, *map))) {
        add_map(*map);
        plan.launches.back().detail += ", each reduced row written out";
        return;
      }
    }
    GpuLaunch whole = plan_folds(loop, 1);
    const bool shift = whole.rounds >= kMinRoundsToShift && has_shiftable_pass(loop);
    const int64_t shares = shift ? shares_for_two_passes(whole) : shares_for(whole);
    const auto folds = std::ranges::count(loop.body.steps, StepKind::Reduce, &Step::kind);
    if (shares > 1 &&
        loop.operand_count() + std::max<int64_t>(folds, kMaxPartials) <= kMaxOperands) {
      return add_split(loop, shares, shift);
    }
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
    const int64_t shares = std::min({ceil_div(kBusyWaves * limits_.busy_groups, groups),
                                     whole.rounds / kMinRoundsInShare, most_shares(whole.loop)});
    return whole_rounds(whole, shares);
  }

  void add_maps(const Loop& loop) {
    if (overrides_.map_kind) return add_map(loop);
    const std::vector<Loop> maps = relay(loop, limits_);
    for (const Loop& map : maps) {
      add_map(map);
      if (&map != maps.data()) plan.launches.back().detail += ", relayed through the result";
      plan.relayed_bytes += map.moved_bytes();
    }
    plan.relayed_bytes -= loop.moved_bytes();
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

  // A share that two passes read must stay on chip, so it is as short as its partial results allow.
  [[nodiscard]] int64_t shares_for_two_passes(const GpuLaunch& whole) const {
    int narrowest = sizeof(float);
    for (const Operand& load : whole.loop.loads) {
      if (streams(whole.loop, load)) narrowest = std::min(narrowest, item_bytes(load.type));
    }
    const int64_t most = whole.loop.reduced_size() * narrowest / kMinBytesInTwoPassShare;
    return whole_rounds(whole, std::min({most, whole.rounds, limits_.max_groups_yz}));
  }

  // Shares hold whole rounds, so fewer may be needed.
  static int64_t whole_rounds(const GpuLaunch& whole, int64_t shares) {
    return shares < 2 ? 1 : ceil_div(whole.rounds, ceil_div(whole.rounds, shares));
  }

  void add_split(const Loop& loop, int64_t shares, bool shift) {
    Split split = split_rows(loop, shares, shift, plan.scratch_bytes);
    plan.launches.push_back(plan_folds(split.partial, shares));
    add(split.join);
    if (split.rest) add(*split.rest);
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
  return {kind, text, relayed_bytes};
}

GpuPlan plan_for_gpu(const Loop& loop, const DeviceLimits& limits, const Overrides& overrides) {
  Planner planner(limits, overrides);
  planner.add(loop);
  const bool tiled =
      std::ranges::count(planner.plan.launches, Skeleton::Tiles, &GpuLaunch::skeleton) > 0;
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
