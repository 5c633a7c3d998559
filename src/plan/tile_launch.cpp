#include "plan/tile_launch.h"

#include <algorithm>
#include <bit>
#include <numeric>

#include "plan/gpu_launch.h"

namespace strided {
namespace {

constexpr int kMaxPatchRank = 10;  // 256 threads with 4 items each cover 2^10 items
constexpr int kGridRankQuantum = 8;
constexpr int kMaxStageBatch = 32;
constexpr int kPaddingShare = 8;
constexpr int kGuardBits = 31;
constexpr int64_t kRealStep = int64_t{1} << kGuardBits;  // the guard bit that spare steps lack

// Guards the stores against the overlaps of the last tiles and of the last patch.
struct Guard {
  Dims tile_fields;  // the unit of each axis's field, or 0
  Dims patch_fields;
  int64_t bits = kRealStep;
  int64_t kept_bits = 0;  // of the kept axes' fields
};

std::optional<Guard> make_guard(const Loop& loop, const Dims& tile, const Dims& patch) {
  Guard guard;
  int position = 0;
  const auto add_field = [&](int64_t whole, int64_t piece) -> int64_t {
    if (whole % piece == 0 || position > kGuardBits) return 0;
    const int64_t unit = int64_t{1} << position;
    position += static_cast<int>(std::bit_width(static_cast<uint64_t>(piece - 1))) + 1;
    guard.bits |= int64_t{1} << (position - 1);
    return unit;
  };
  for (size_t axis = 0; axis < tile.size(); ++axis) {
    guard.tile_fields.push_back(add_field(loop.extents[axis], tile[axis]));
    guard.patch_fields.push_back(add_field(tile[axis], patch[axis]));
    if (axis < static_cast<size_t>(loop.kept_rank)) guard.kept_bits = guard.bits - kRealStep;
  }
  return position > kGuardBits ? std::nullopt : std::optional(guard);
}

// Steps are listed from here, so that a kernel can add them to a pointer as unsigned numbers.
int64_t lowest_step(const Sweep& sweep, const Dims& tile, const Dims& strides) {
  int64_t lowest = 0;
  for (const int axis : sweep.order) {
    lowest += std::min<int64_t>(0, strides[axis] * (tile[axis] - sweep.patch[axis]));
  }
  return lowest;
}

// `columns` holds the strides of each offset that the sweep tracks. A guard is one more.
void push_sweep(GpuLaunch& launch, const Sweep& sweep, const Dims& tile,
                const std::vector<Dims>& columns, const Guard* guard, int batch, int max_steps) {
  Order patch_axes;
  int64_t patch_items = 1;
  for (const int axis : sweep.order) {
    if (sweep.patch[axis] > 1) patch_axes.push_back(axis);
    patch_items *= sweep.patch[axis];
  }
  for (const int64_t word :
       {int64_t{std::ssize(patch_axes)}, patch_items, ceil_div(sweep.steps, batch) * batch}) {
    push(launch, word);
  }
  patch_axes.resize(kMaxPatchRank, -1);
  for (const int axis : patch_axes) push_divisor(launch, axis < 0 ? 1 : sweep.patch[axis]);
  for (const int axis : patch_axes) {
    for (const Dims& strides : columns) push(launch, axis < 0 ? 0 : strides[axis]);
    if (guard != nullptr)
      push(launch, axis < 0 ? 0 : guard->tile_fields[axis] + guard->patch_fields[axis]);
  }
  Dims start(tile.size());
  for (int64_t step = 0; step < max_steps; ++step) {
    int64_t rest = std::min(step, sweep.steps - 1);
    int64_t guard_offset = step < sweep.steps ? kRealStep : 0;
    for (const int axis : sweep.order) {
      const int64_t count = ceil_div(tile[axis], sweep.patch[axis]);
      const int64_t unmoved = rest % count * sweep.patch[axis];
      start[axis] = std::min(unmoved, tile[axis] - sweep.patch[axis]);
      rest /= count;
      if (guard == nullptr) continue;
      guard_offset += start[axis] * guard->tile_fields[axis] -
                      (unmoved - start[axis]) * guard->patch_fields[axis];
    }
    for (const Dims& strides : columns) {
      const int64_t offset =
          std::inner_product(start.begin(), start.end(), strides.begin(), int64_t{0});
      push(launch, offset - lowest_step(sweep, tile, strides));
    }
    if (guard != nullptr) push(launch, guard_offset);
  }
}

// Returns the room for axes in the arguments.
int push_grid(GpuLaunch& launch, const Tiling& tiling, const Guard& guard) {
  const Dims& extents = launch.loop.extents;
  const Dims& tile = tiling.tile;
  Order axes = tiling.grid_order;
  std::erase_if(axes, [&](int axis) { return tile[axis] == extents[axis]; });
  for (const int64_t word : {guard.bits, guard.bits - kRealStep, int64_t{std::ssize(axes)}}) {
    push(launch, word);
  }
  axes.resize(std::max<int64_t>(1, ceil_div(std::ssize(axes), kGridRankQuantum)) * kGridRankQuantum,
              -1);
  for (const int axis : axes) {
    const int64_t count = axis < 0 ? 1 : ceil_div(extents[axis], tile[axis]);
    push_divisor(launch, count);
    push_strides(launch, axis, axis < 0 ? 0 : tile[axis]);
    const int64_t overlap = axis < 0 ? 0 : count * tile[axis] - extents[axis];
    push_strides(launch, axis, overlap);
    push(launch, axis < 0 ? 0 : overlap * guard.tile_fields[axis]);
  }
  return static_cast<int>(axes.size());
}

std::string describe(const Dims& tile, const Sweep& last, size_t stages) {
  std::string text;
  for (const int axis : last.order)
    text = std::to_string(tile[axis]) + (text.empty() ? "" : "x") + text;
  return "tile " + (text.empty() ? "1" : text) + ", " + std::to_string(stages) +
         " staged, runs of " + std::to_string(last.run);
}

// A threadgroup takes one tile of the kept axes and, if the loop reduces, its share of the tiles
// along the reduced ones.
void push_groups(GpuLaunch& launch, const Tiling& tiling, const Guard& guard, int64_t shares,
                 int64_t share_items) {
  const Loop& loop = launch.loop;
  int64_t kept_tiles = 1;
  int64_t reduced_tiles = 1;
  int64_t kept_items = 1;
  for (int axis = 0; axis < loop.rank(); ++axis) {
    (axis < loop.kept_rank ? kept_tiles : reduced_tiles) *=
        ceil_div(loop.extents[axis], tiling.tile[axis]);
    if (axis < loop.kept_rank) kept_items *= tiling.tile[axis];
  }
  launch.groups[2] = ceil_div(kept_tiles, kMaxGroupsX);
  launch.groups[1] = shares;
  launch.rounds = ceil_div(reduced_tiles, shares);
  launch.groups[0] = ceil_div(kept_tiles, launch.groups[2]);
  for (const int64_t word :
       {launch.groups[0], kept_tiles, reduced_tiles, launch.rounds, kept_items, guard.kept_bits}) {
    push(launch, word);
  }
  push_share_steps(launch, share_items);
}

}  // namespace

std::optional<GpuLaunch> launch_tiles(const Loop& loop, const Tiling& tiling,
                                      const DeviceLimits& limits, bool force_wide, int64_t shares,
                                      int64_t share_items) {
  const Dims& tile = tiling.tile;
  const Sweep& last = tiling.sweeps[0];
  const std::optional<Guard> guard = make_guard(loop, tile, last.patch);
  if (!guard) return std::nullopt;
  const bool folds = loop.body.reduces();
  GpuLaunch launch = begin_launch(folds ? Skeleton::TileFolds : Skeleton::Tiles, loop, force_wide);
  launch.threads[0] = limits.max_threads;

  std::vector<Dims> columns;
  for (int i = 0; i < loop.operand_count(); ++i) {
    columns.push_back(loop.operand(i).strides_bytes);
    if (last.run > 1 && runs_are_dense(last, tile, loop.extents, loop.operand(i)))
      launch.access[i].ways = 1;
    const auto stage = std::ranges::find(tiling.staged, i) - tiling.staged.begin();
    const Sweep& sweep = stage < std::ssize(tiling.staged) ? tiling.sweeps[stage + 1] : last;
    launch.arguments[i] += static_cast<uint64_t>(lowest_step(sweep, tile, columns[i]));
  }
  int64_t staged_bytes = 0;
  for (const int i : tiling.staged) staged_bytes += tiling.room * item_bytes(loop.loads[i].type);
  const bool can_pad = staged_bytes + staged_bytes / kPaddingShare <= limits.shared_bytes;
  std::vector<int> swizzles;
  for (size_t stage = 0; stage < tiling.staged.size(); ++stage) {
    const int i = tiling.staged[stage];
    const int size = item_bytes(loop.loads[i].type);
    const bool padded = size < kWordBytes && last.run == 1 && can_pad;
    const int64_t spare = padded ? tiling.room * size / kPaddingShare : 0;
    const TileStorage storage = lay_out(tiling.sweeps[stage + 1], last, tile, size, spare);
    columns[i] = storage.strides_bytes;
    swizzles.push_back(storage.swizzle_shift);
    launch.access[i] = {.leader = i,
                        .stage = static_cast<int>(stage),
                        .stage_run = tiling.sweeps[stage + 1].run,
                        .swizzled = !padded,
                        .tile_start_bytes = launch.shared_bytes};
    launch.shared_bytes += static_cast<int>(tiling.room * size + spare);
  }
  if (folds) {
    launch.shared_bytes = std::max(
        launch.shared_bytes, limits.max_threads * tiling.items_in_thread * carrier_bytes(loop));
  }

  const int64_t full_steps = tiling.room / limits.max_threads / tiling.sweeps.back().run;
  const int stage_batch = static_cast<int>(
      std::clamp<int64_t>(full_steps, 1, std::min(tiling.max_steps, kMaxStageBatch)));
  push_groups(launch, tiling, *guard, shares, share_items);
  const int grid_rank = push_grid(launch, tiling, *guard);
  push_sweep(launch, last, tile, columns, &*guard, tiling.batch, tiling.max_steps);
  for (size_t stage = 0; stage < tiling.staged.size(); ++stage) {
    const int i = tiling.staged[stage];
    push_sweep(launch, tiling.sweeps[stage + 1], tile, {loop.loads[i].strides_bytes, columns[i]},
               nullptr, stage_batch, tiling.max_steps);
    push(launch, swizzles[stage]);
  }
  if (tiling.staged.empty()) {  // MSL has no empty arrays
    push_sweep(launch, {}, tile, std::vector<Dims>(2, Dims(tile.size())), nullptr, 1,
               tiling.max_steps);
    push(launch, 0);
  }
  launch.sizes = {
      {"kRun", tiling.items_in_thread}, {"kBatch", tiling.batch},
      {"kStageBatch", stage_batch},     {"kStages", static_cast<int>(tiling.staged.size())},
      {"kMaxSteps", tiling.max_steps},  {"kMaxPatchRank", kMaxPatchRank},
      {"kMaxGridRank", grid_rank},      {"kThreads", limits.max_threads}};
  launch.detail = describe(tile, last, tiling.staged.size());
  return launch;
}

}  // namespace strided
