#include "gpu/plan/planner.h"

#include <algorithm>
#include <cmath>
#include <stdexcept>

#include "gpu/plan/arg_keys.h"
#include "gpu/plan/reduce.h"
#include "gpu/plan/rows.h"
#include "gpu/plan/tile_storage.h"
#include "gpu/plan/tiles.h"
#include "loop/rewrite.h"
#include "loop/simplify.h"

namespace strided::gpu {
namespace {

// From this size a dense loop of odd length takes a second launch for its last few items, so that
// the rest moves in whole accesses (benchmarks/sizes.py, H100).
constexpr int64_t kMinItemsForTail = int64_t{1} << 20;
// In tiles, each item of an unrolled row is staged apart. Folding in the tile is quicker past this
// many, or twice as many bytes (benchmarks/sweep.py, H100).
constexpr int64_t kMaxUnrolledStages = 4;
// Where those items share a sector, folding is also quicker for items this wide, and for staged
// runs this short (benchmarks/sweep.py, H200).
constexpr int64_t kMinItemBytesToFold = 8;
constexpr int64_t kMaxRunBytesToFold = 8;
// From benchmarks/indexing.py, on an H200.
constexpr int64_t kMaxUnrolledWindow = 16;
// When rows are split into segments (`layouts` and benchmarks/reductions.py, H100).
constexpr int kSplitBelowBusy = 3;  // a third of the reduce kernel's threads saturate memory
constexpr int kBusyWaves = 4;       // so that the last wave is a small part of the time
constexpr int kMinRoundsInSegment = 2;
constexpr int64_t kMinInputForPartial = 64;  // so partial results stay under 2% of the input
constexpr int64_t kMaxBroadcastBytes = int64_t{64} << 20;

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

// As in pooling. A map reads such rows in whole runs, and finds their shared items in the cache.
bool has_small_windows(const Loop& loop) {
  return loop.reduced_size() <= kMaxUnrolledWindow &&
         std::ranges::any_of(loop.loads, [&](const Operand& load) {
           const Span span = span_of(load, loop.extents);
           return streams(loop, load) && axes_by_stride(load)[0] < loop.kept_rank &&
                  span.end - span.begin < loop.bytes(load);
         });
}

bool has_wide_items_or_short_runs(const Loop& map) {
  TileShape whole;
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

bool stages_cheaply(const Loop& loop, const Loop& map, const DeviceLimits& limits) {
  if (interleaves_rows(loop) && has_wide_items_or_short_runs(map) && wants_tile_folds(loop, limits))
    return false;
  const bool has_bytes = std::ranges::all_of(
      map.loads, [](const Operand& load) { return item_bytes(load.type) == 1; });
  return std::ssize(map.loads) <= kMaxUnrolledStages * (has_bytes ? 2 : 1);
}

// Partial results are kept small beside this. A broadcast that reads little counts as reading more,
// up to a bound, so that it still has enough threadgroups.
int64_t input_bytes_in_row(const Loop& loop) {
  int64_t input_bytes = 0;
  for (const Operand& load : loop.loads) {
    // Loads from one buffer may be the same items.
    const bool is_first = &load == &*std::ranges::find(loop.loads, load.buffer, &Operand::buffer);
    if (is_first) input_bytes += loop.bytes(load);
  }
  return std::max(input_bytes, std::min(loop.size(), kMaxBroadcastBytes)) / loop.kept_size();
}

int64_t most_segments(const Loop& loop) {
  int64_t partial_bytes = 0;
  for (const Step& step : loop.body.steps) {
    if (step.kind == StepKind::Reduce) partial_bytes += item_bytes(step.type);
  }
  return input_bytes_in_row(loop) / (partial_bytes * kMinInputForPartial);
}

class Planner {
 public:
  Planner(const DeviceLimits& limits, const Overrides& overrides)
      : limits_(limits), map_kind_(overrides.map_kind) {
    if (overrides.wide_indices) limits_.max_narrow_count = 0;
  }

  void add(const Loop& loop) {
    if (!loop.body.reduces()) return add_map(loop);
    if (loop.kept_rank > 0 && (loop.reduced_size() <= kMaxUnrolledRow || has_small_windows(loop))) {
      const std::optional<Loop> map = unroll_rows(loop);
      if (map && (!wants_tiles(*map) || stages_cheaply(loop, *map, limits_))) {
        add_map(*map);
        plan.launches.back().detail += ", each reduced row written out";
        return;
      }
    }
    // Rows that are too long or too few for that were cut up before they came here.
    if (loop.body.first_scan() != nullptr)
      return plan.launches.push_back(plan_reduce(loop, limits_, 1));
    if (schedule(loop).store_pass == 1 && add_apart_if_tiled(loop)) return;
    Launch whole = plan_folds(loop, 1);
    const int64_t segments =
        whole_rounds(whole, std::max(segments_for(whole), fewest_segments(whole)));
    if (segments > 1) return add_split(loop, segments);
    plan.launches.push_back(std::move(whole));
  }

  Plan plan;

 private:
  // No tile both folds and stores elements. The map goes last, since it may be in place.
  bool add_apart_if_tiled(const Loop& loop) {
    Loop rows = rewrite(with_stores(loop, false));
    Loop map = rewrite(with_stores(loop, true));
    map.kept_rank = map.rank();
    simplify(rows);
    simplify(map);
    if (loop.is_indexed() || (!wants_tile_folds(rows, limits_) && !wants_tiles(map))) return false;
    add(rows);
    add_map(map);
    return true;
  }

  [[nodiscard]] Launch plan_folds(const Loop& loop, int64_t segments) const {
    std::optional<Launch> tiled;
    if (wants_tile_folds(loop, limits_)) tiled = plan_tiles(loop, limits_, segments);
    Launch launch = tiled ? std::move(*tiled) : plan_reduce(loop, limits_, segments);
    if (segments > 1) launch.detail += ", " + std::to_string(segments) + " segments";
    return launch;
  }

  [[nodiscard]] int64_t segments_for(const Launch& whole) const {
    const int64_t groups = whole.grid.groups[0];
    const bool tiled = whole.skeleton == Skeleton::TileFolds;
    if (groups * (tiled ? 1 : kSplitBelowBusy) >= limits_.busy_groups) return 1;
    return std::min({ceil_div(kBusyWaves * limits_.busy_groups, groups),
                     whole.rounds / kMinRoundsInSegment, most_segments(whole.loop)});
  }

  // A dispatch can end only between threadgroups, so none may take long.
  [[nodiscard]] int64_t fewest_segments(const Launch& whole) const {
    return static_cast<int64_t>(
        std::min(std::ceil(whole.grid.group_work / limits_.max_group_work()),
                 static_cast<double>(whole.rounds)));
  }

  void add_map(const Loop& loop) {
    if (map_kind_ ? map_kind_ == KernelKind::Tiles : wants_tiles(loop)) {
      if (std::optional<Launch> tiles = plan_tiles(loop, limits_))
        return plan.launches.push_back(std::move(*tiles));
    }
    if (loop.rank() == 1 && loop.extents[0] >= kMinItemsForTail) {
      const int64_t tail = loop.extents[0] % kMaxAccessBytes;
      const Loop bulk = cut(loop, 0, loop.extents[0] - tail);
      if (rows_run(bulk, limits_) > rows_run(loop, limits_)) {
        plan.launches.push_back(plan_rows(bulk, limits_));
        return plan.launches.push_back(plan_rows(cut(loop, bulk.extents[0], tail), limits_));
      }
    }
    plan.launches.push_back(plan_rows(loop, limits_));
  }

  // Segments hold whole rounds, so fewer may be needed.
  static int64_t whole_rounds(const Launch& whole, int64_t segments) {
    return segments < 2 ? 1 : ceil_div(whole.rounds, ceil_div(whole.rounds, segments));
  }

  void add_split(const Loop& loop, int64_t segments) {
    SegmentedRows split = split_rows(loop, segments, plan.scratch_bytes);
    plan.launches.push_back(plan_folds(split.partial, segments));
    add(split.join);
    if (split.rest) add(*split.rest);
  }

  DeviceLimits limits_;
  std::optional<KernelKind> map_kind_;
};

}  // namespace

PlanSummary Plan::summary(const DeviceLimits& limits) const {
  std::string text;
  for (const Launch& launch : launches) {
    const auto& [groups, threads, work] = launch.grid;
    const int64_t dispatches = Dispatches(launch.grid, limits).count();
    text += (text.empty() ? "" : "; then ") + launch.detail + ", grid " +
            std::to_string(groups[0]) + "x" + std::to_string(groups[1]) + " of " +
            std::to_string(threads[0]) + "x" + std::to_string(threads[1]) + " threads" +
            (dispatches > 1 ? " in " + std::to_string(dispatches) + " dispatches" : "") + ", " +
            (launch.wide ? "64" : "32") + "-bit indices";
  }
  return {kind, text};
}

Plan plan_for_gpu(const Loop& loop, const DeviceLimits& limits, const Overrides& overrides) {
  Planner planner(limits, overrides);
  planner.add(with_arg_keys(loop));
  const bool tiled =
      std::ranges::count(planner.plan.launches, Skeleton::Tiles, &Launch::skeleton) > 0;
  planner.plan.kind = tiled ? KernelKind::Tiles : KernelKind::Rows;
  if (loop.body.reduces()) planner.plan.kind = KernelKind::Reduce;
  for (const Launch& launch : planner.plan.launches) {
    if (launch.argument_bytes() <= limits.argument_bytes) continue;
    throw std::invalid_argument(
        "[mlx_strided] a kernel must fit the device's " + std::to_string(limits.argument_bytes) +
        " bytes of arguments, got " + std::to_string(loop.rank()) +
        " axes that cannot be merged, with " + std::to_string(loop.operand_count()) + " operands.");
  }
  return std::move(planner.plan);
}

}  // namespace strided::gpu
