// When a GPU works in tiles, and in which.
#include <algorithm>
#include <bit>
#include <limits>

#include "plan/gpu_launch.h"
#include "plan/simplify.h"
#include "plan/tile_launch.h"

namespace strided {
namespace {

// All from `layouts` and benchmarks/sweep.py on an H100; none is measured on Metal.
constexpr int64_t kTileBytes = 16384;  // of the widest staged load
constexpr int kMaxStepsInWords = 16;
constexpr int kMaxSweepSteps = 32;  // for narrow items that move one by one
// A load that follows the stores for this long is read directly. Runs that start inside a sector
// waste part of it at both ends, so they must be longer.
constexpr int64_t kMinAlignedRunBytes = 128;
constexpr int64_t kMinRunBytes = 512;
// A sector that two tiles write costs more than one that two tiles read.
constexpr int kMisalignedStoreBias = 4;
constexpr int kStoreNeighbourBias = 8;
// Shorter rows leave the rows kernel's threads too far apart, unless each takes a whole access.
constexpr int64_t kMinRowItems = 32;
constexpr int kCostlyRun = 2;
// Steps in one batch of the final sweep, a costly one counting 16. It bounds the code's size.
constexpr int64_t kMaxBatchWork = 256;
constexpr int kMaxBatch = 8;
constexpr int kFoldsInThread = 4;
constexpr int kMaxStages = 8;
constexpr int kLeastNeed = 1 << 20;

bool follows_stores(const Loop& loop, const Operand& load) {
  const Order order = axes_by_stride(load);
  const int64_t item = item_bytes(load.type);
  const bool aligned = is_aligned(load, kSectorBytes, {order.data(), 1});
  const int64_t enough = aligned ? kMinAlignedRunBytes : kMinRunBytes;
  int64_t items = 1;
  auto next = order.begin();
  for (int axis = loop.rank() - 1; axis >= 0 && items * item < enough; --axis) {
    if (load.strides_bytes[axis] != 0 && *next++ != axis) return false;
    items *= loop.extents[axis];
  }
  return true;
}

std::vector<int> staged_loads(const Loop& loop) {
  std::vector<int> staged;
  for (int i = 0; i < std::ssize(loop.loads) && staged.size() < kMaxStages; ++i) {
    const Operand& load = loop.loads[i];
    if (load.buffer == kNoBuffer || loop.items(load) == 1 ||
        load.offset_bytes % item_bytes(load.type) != 0)
      continue;
    if (loop.body.reduces() ? streams(loop, load) : !follows_stores(loop, load))
      staged.push_back(i);
  }
  return staged;
}

// The kept axes as the first store has them, then the reduced ones.
Order final_order(const Loop& loop) {
  Order order = axes_by_stride(loop.stores[0]);
  for (int axis = loop.rank() - 1; axis >= 0; --axis) {
    if (std::ranges::count(order, axis) == 0) order.push_back(axis);
  }
  return order;
}

// Neighbouring tiles share sectors, so they should run while those are in the cache: first come the
// axes on which some side's run ends, those with few tiles before those with many.
Order grid_order(const Loop& loop, const Dims& tile, const std::vector<Side>& sides) {
  Dims priority(loop.rank(), std::numeric_limits<int64_t>::max());
  for (const Side& side : sides) {
    const auto end =
        std::ranges::find_if(side.order, [&](int axis) { return tile[axis] < loop.extents[axis]; });
    if (end == side.order.end()) continue;
    const int64_t count = ceil_div(loop.extents[*end], tile[*end]);
    priority[*end] =
        std::min(priority[*end], count * (&side == sides.data() ? 1 : kStoreNeighbourBias));
  }
  Order order = sides[0].order;
  std::ranges::stable_sort(
      order, {}, [&](int axis) { return std::pair(axis < loop.kept_rank, priority[axis]); });
  return order;
}

std::vector<Side> sides_of(const Loop& loop, const std::vector<int>& staged) {
  std::vector<Side> sides{{final_order(loop), item_bytes(loop.stores[0].type)}};
  const bool misaligned =
      loop.rank() > 0 && !is_aligned(loop.stores[0], kSectorBytes, {sides[0].order.data(), 1});
  // The fewer results there are, the less their order matters.
  sides[0].weight *= static_cast<int>(std::min<int64_t>(loop.reduced_size() / 2 + 1, kSimdWidth));
  for (const int i : staged) {
    const int bias =
        misaligned && !loop.body.reduces() && staged.size() == 1 ? kMisalignedStoreBias : 1;
    sides.push_back({axes_by_stride(loop.loads[i]), item_bytes(loop.loads[i].type) * bias});
  }
  // Room that no operand has a use for goes to the reduced axes.
  sides.push_back(
      {Order(sides[0].order.begin() + loop.kept_rank, sides[0].order.end()), kLeastNeed});
  return sides;
}

// Nothing if a sweep takes too many steps.
std::optional<Tiling> try_tiling(const Loop& loop, const std::vector<int>& staged, int64_t room,
                                 int64_t capacity, int max_steps, int threads) {
  const bool folds = loop.body.reduces();
  const std::vector<Side> sides = sides_of(loop, staged);
  const int patch_items = threads * kFoldsInThread;
  Tiling tiling{choose_tile(loop, sides, capacity, folds ? patch_items : capacity), staged};
  tiling.grid_order = grid_order(loop, tiling.tile, sides);
  tiling.room = room;

  // The final sweep's runs are a word of its narrowest operand.
  const int store_bytes = item_bytes(loop.stores[0].type);
  int run = std::max(kWordBytes / store_bytes,
                     std::ranges::any_of(loop.body.steps, is_costly) ? kCostlyRun : 1);
  for (const int i : staged) run = std::max(run, kWordBytes / item_bytes(loop.loads[i].type));
  tiling.sweeps = {folds ? plain_sweep(sides[0].order, tiling.tile, patch_items)
                         : widest_sweep(sides[0].order, tiling.tile, loop.extents, loop.stores[0],
                                        threads, std::min(run * store_bytes, kMaxAccessBytes))};
  tiling.items_in_thread = folds ? kFoldsInThread : tiling.sweeps[0].run;
  bool in_words = tiling.items_in_thread * store_bytes >= kWordBytes;
  for (size_t stage = 0; stage < staged.size(); ++stage) {
    const Operand& load = loop.loads[staged[stage]];
    tiling.sweeps.push_back(
        widest_sweep(sides[stage + 1].order, tiling.tile, loop.extents, load, threads, kWordBytes));
    in_words = in_words && tiling.sweeps.back().run * item_bytes(load.type) >= kWordBytes;
  }
  tiling.max_steps = in_words ? std::min(max_steps, kMaxStepsInWords) : max_steps;
  if (std::ranges::max(tiling.sweeps, {}, &Sweep::steps).steps > tiling.max_steps)
    return std::nullopt;

  int64_t work = 0;
  for (const Step& step : loop.body.steps)
    work += int64_t{tiling.items_in_thread} * (is_costly(step) ? 16 : 1);
  const int64_t most = std::min(tiling.max_steps, folds ? 2 : kMaxBatch);
  tiling.batch = static_cast<int>(std::bit_floor<uint64_t>(
      std::clamp<int64_t>(kMaxBatchWork / work, std::min<int64_t>(2, most), most)));
  return tiling;
}

}  // namespace

bool wants_tiles(const Loop& loop) {
  if (loop.rank() < 2) return false;
  if (!staged_loads(loop).empty()) return true;
  const int64_t run_bytes = int64_t{rows_run(loop)} * item_bytes(loop.stores[0].type);
  return loop.extents.back() < kMinRowItems && run_bytes < kMaxAccessBytes &&
         loop.stores.size() == 1;
}

std::optional<GpuLaunch> plan_tiles(const Loop& loop, const DeviceLimits& limits, bool force_wide,
                                    int64_t shares, int64_t share_items) {
  const std::vector<int> staged = staged_loads(loop);
  int64_t widest = staged.empty() ? item_bytes(loop.stores[0].type) : 1;
  int64_t staged_bytes = 0;
  for (const int i : staged) {
    widest = std::max<int64_t>(widest, item_bytes(loop.loads[i].type));
    staged_bytes += item_bytes(loop.loads[i].type);
  }
  const int64_t fitting = limits.shared_bytes / std::max<int64_t>(staged_bytes, 1);
  const auto room =
      static_cast<int64_t>(std::bit_floor<uint64_t>(std::min(kTileBytes / widest, fitting)));
  for (int max_steps = kMaxSweepSteps; max_steps >= 1; max_steps /= 2) {
    for (int64_t capacity = room; capacity >= kSimdWidth; capacity = capacity * 7 / 8) {
      const auto tiling = try_tiling(loop, staged, room, capacity, max_steps, limits.max_threads);
      auto launch = tiling ? launch_tiles(loop, *tiling, limits, force_wide, shares, share_items)
                           : std::nullopt;
      if (!launch) continue;
      if (launch->argument_bytes() <= limits.argument_bytes) return launch;
      break;
    }
  }
  return std::nullopt;
}

}  // namespace strided
