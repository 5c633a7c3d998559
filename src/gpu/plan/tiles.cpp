#include "gpu/plan/tiles.h"

#include <algorithm>

#include "gpu/plan/rows.h"
#include "gpu/plan/tiling.h"
#include "loop/simplify.h"

namespace strided::gpu {
namespace {

// All from benchmarks/sweep.py on an H100; none is measured on Metal.
// A load that follows the stores for this long needs no tile. Runs that start inside a sector
// waste part of it at both ends, so they must be longer.
constexpr int64_t kMinAlignedRunBytes = 128;
constexpr int64_t kMinRaggedRunBytes = 512;
// Shorter rows leave the rows kernel's threads too far apart, unless each takes a whole access.
constexpr int64_t kMinRowItems = 32;
constexpr size_t kMaxStages = 8;

bool follows_stores(const Loop& loop, const Operand& load) {
  const Order order = axes_by_stride(load);
  const int64_t item = item_bytes(load.type);
  const bool aligned = is_aligned(load, kSectorBytes, {order.data(), 1});
  const int64_t enough = aligned ? kMinAlignedRunBytes : kMinRaggedRunBytes;
  int64_t items = 1;
  auto next = order.begin();
  for (int axis = loop.rank() - 1; axis >= 0 && items * item < enough; --axis) {
    if (load.strides_bytes[axis] != 0 && *next++ != axis) return false;
    items *= loop.extents[axis];
  }
  return true;
}

}  // namespace

bool wants_tiles(const Loop& loop) {
  if (loop.rank() < 2 || loop.is_indexed()) return false;
  const auto has_own_order = [&](const Operand& load) {
    return can_stage(loop, load) && !follows_stores(loop, load);
  };
  if (std::ranges::any_of(loop.loads, has_own_order)) return true;
  const auto is_near = [&](const Operand& load) { return is_neighbour(loop, load); };
  if (loop.extents.back() >= kMinRowItems && std::ranges::any_of(loop.loads, is_near)) return false;
  const int run = rows_run(loop);
  // Wider accesses would not repay staging, where the arithmetic takes most of the time.
  if (run * item_bytes(loop.stores[0].type) >= kMaxAccessBytes / 2 &&
      loop.body.work(kCostlyStepWork) >= kCostlyStepWork)
    return false;
  const auto is_narrow = [&](const Operand& operand) {
    return !is_bulky(loop, operand) || run * item_bytes(operand.type) < kMaxAccessBytes;
  };
  if (loop.stores.size() > 1 || run * item_bytes(loop.stores[0].type) >= kMaxAccessBytes)
    return false;
  return loop.extents.back() < kMinRowItems ||
         (loop.kept_size() >= kMinItemsToRealign && std::ranges::all_of(loop.loads, is_narrow));
}

std::optional<Launch> plan_tiles(const Loop& loop, const DeviceLimits& limits, int64_t segments) {
  if (loop.is_indexed()) return std::nullopt;
  for (size_t stages = kMaxStages; stages > 0; stages /= 2) {
    const std::optional<GpuTiling> tiling = choose_tiling(loop, limits, segments, stages);
    if (!tiling) continue;
    Launch launch = launch_tiles(loop, *tiling, limits, segments);
    if (launch.argument_bytes() <= limits.argument_bytes) return launch;
  }
  return std::nullopt;
}

}  // namespace strided::gpu
