#include <algorithm>
#include <array>
#include <bit>
#include <cstdlib>
#include <numeric>
#include <tuple>

#include "plan/gpu_launch.h"
#include "plan/simplify.h"

namespace strided {
namespace {

// All from `layouts` and benchmarks/sweep.py on an H100; none is measured on Metal.
constexpr int64_t kTileBytes = 16384;  // of the widest operand
// A load that follows the stores for this long is read directly. Runs that start inside a sector
// waste part of it at both ends, so they must be longer.
constexpr int64_t kMinAlignedRunBytes = 128;
constexpr int64_t kMinRunBytes = 512;
constexpr int64_t kSectorBytes = 32;
constexpr int kMisalignedStoreBias = 4;
// Shorter rows leave the rows kernel's threads too far apart, unless each takes a whole access.
constexpr int64_t kMinRowItems = 32;

constexpr int kWordBytes = 4;
constexpr int kMaxStages = 8;
constexpr int kMaxPatchRank = 10;  // 256 threads with runs of 4 cover 2^10 items
constexpr int kGridRankQuantum = 8;
constexpr int kGuardBits = 31;
constexpr int64_t kRealStep = int64_t{1} << kGuardBits;  // the guard bit that spare steps lack
constexpr int kNoSwizzle = 31;

using Order = std::vector<int>;  // axes, the innermost first

bool follows_stores(const Loop& loop, const Operand& load) {
  const Order order = axes_by_stride(load);
  if (order.empty() || load.buffer == kNoBuffer || load.offset_bytes % item_bytes(load.type) != 0) {
    return true;
  }
  const int64_t item = item_bytes(load.type);
  const bool aligned = is_aligned(load, kSectorBytes, {order.data(), 1});
  const int64_t enough =
      aligned ? tune("T_ARUN", kMinAlignedRunBytes) : tune("T_URUN", kMinRunBytes);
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
    if (!follows_stores(loop, loop.loads[i])) staged.push_back(i);
  }
  return staged;
}

// One order in which the tile is visited.
struct Side {
  Order order;
  int item_bytes;
  int weight = item_bytes;  // of an item, when the sides' runs are compared
};

// Doubles the tile along whichever side has the shortest run in memory, until it is full.
Dims choose_tile(const Dims& extents, const std::vector<Side>& sides, int64_t capacity) {
  Dims tile(extents.size(), 1);
  std::vector<bool> settled(extents.size());
  for (int64_t items = 1;;) {
    int axis = -1;
    int64_t shortest = 0;
    for (const Side& side : sides) {
      int64_t run = side.weight;
      for (const int candidate : side.order) {
        run *= tile[candidate];
        if (tile[candidate] == extents[candidate]) continue;
        if (!settled[candidate] && (axis < 0 || run < shortest))
          std::tie(axis, shortest) = std::pair(candidate, run);
        break;
      }
    }
    if (axis < 0) return tile;
    const int64_t others = items / tile[axis];
    const int64_t extent = extents[axis];
    const int64_t room = capacity / others;
    int64_t length = std::min<int64_t>(std::bit_ceil<uint64_t>(tile[axis] + 1), room);
    if (extent <= room && 2 * extent <= 3 * length) {
      length = extent;
    } else if (const int64_t quantum = length >= 32 ? 8 : 4; length > quantum) {
      // Equal tiles waste the least at the edge. Whole words keep narrow items aligned.
      length = length / quantum * quantum;
      length = ceil_div(ceil_div(extent, ceil_div(extent, length)), quantum) * quantum;
    }
    length = std::min(length, extent);
    const int64_t ceiling = std::bit_ceil<uint64_t>(tile[axis] + 1);
    if (length <= tile[axis] && ceiling < room)
      length = std::min(extent, ceiling + 1 > room ? room : ceiling);
    settled[axis] = length <= tile[axis];
    tile[axis] = std::max(length, tile[axis]);
    items = others * tile[axis];
  }
}

// The threads cover a patch: the first axes whole, and the last perhaps in part.
struct Sweep {
  Order order;  // without the axes that the tile is flat in
  int run = 1;
  Dims patch;  // extents, for each axis of the loop
  int64_t steps = 1;
};

std::optional<Sweep> make_sweep(const Order& order, const Dims& tile, int run, int threads) {
  Sweep sweep{.run = run, .patch = Dims(tile.size(), 1)};
  int64_t covered = 1;
  bool full = false;
  for (const int axis : order) {
    if (tile[axis] == 1) continue;
    sweep.order.push_back(axis);
    int64_t length = full ? 1 : std::min(tile[axis], int64_t{threads} * run / covered);
    if (!full && length < tile[axis]) {
      // Steps should start on a sector, and must start on a run.
      int64_t quantum = 8 * run / std::gcd<int64_t>(covered, 8 * run);
      if (4 * (length % quantum) > length) quantum = run / std::gcd<int64_t>(covered, run);
      if (length < quantum) return std::nullopt;
      length = length / quantum * quantum;
      length = ceil_div(ceil_div(tile[axis], ceil_div(tile[axis], length)), quantum) * quantum;
      full = true;
    }
    sweep.patch[axis] = length;
    sweep.steps *= ceil_div(tile[axis], length);
    covered *= length;
  }
  return sweep;
}

// Whether every run of the sweep is an aligned dense chunk of the operand, edges included.
bool runs_are_dense(const Sweep& sweep, const Dims& tile, const Dims& extents,
                    const Operand& operand) {
  const int64_t size = item_bytes(operand.type);
  int64_t items = 1;
  Order spanned;
  for (const int axis : sweep.order) {
    if (operand.buffer == kNoBuffer || operand.strides_bytes[axis] != items * size) return false;
    spanned.push_back(axis);
    if (items * std::gcd(std::gcd(extents[axis], tile[axis]), sweep.patch[axis]) % sweep.run == 0) {
      return is_aligned(operand, access_bytes(sweep.run * size), spanned);
    }
    if (sweep.patch[axis] != extents[axis]) return false;
    items *= extents[axis];
  }
  return false;
}

// Narrow items move in words where the operand allows it.
Sweep widest_sweep(const Order& order, const Dims& tile, const Dims& extents,
                   const Operand& operand, int threads, int bytes) {
  for (int run = bytes / item_bytes(operand.type); run > 1; run /= 2) {
    const std::optional<Sweep> sweep = make_sweep(order, tile, run, threads);
    if (sweep && runs_are_dense(*sweep, tile, extents, operand)) return *sweep;
  }
  return make_sweep(order, tile, 1, threads).value_or(Sweep{});
}

int64_t offset_in_patch(const Sweep& sweep, const Dims& strides, int64_t item) {
  int64_t offset = 0;
  for (const int axis : sweep.order) {
    offset += item % sweep.patch[axis] * strides[axis];
    item /= sweep.patch[axis];
  }
  return offset;
}

// The swizzle under which one SIMD group's reads from the tile meet the fewest bank conflicts.
int choose_swizzle(const Sweep& last, const Dims& tile_strides, int size) {
  std::array<int64_t, kSimdWidth> offsets{};
  for (int lane = 0; lane < kSimdWidth; ++lane) {
    offsets[lane] = offset_in_patch(last, tile_strides, int64_t{lane} * last.run) / kWordBytes;
  }
  std::ranges::sort(offsets);
  const std::span words(offsets.begin(), std::unique(offsets.begin(), offsets.end()));
  int best = kNoSwizzle;
  int fewest = kSimdWidth + 1;
  for (const int shift : {kNoSwizzle, 5, 6, 7, 8, 9, 10, 11}) {
    std::array<int, kSimdWidth> uses{};
    for (const int64_t word : words)
      ++uses[(word ^ (word >> shift & (size == 8 ? 30 : 31))) % kSimdWidth];
    if (std::ranges::max(uses) < fewest)
      std::tie(best, fewest) = std::pair(shift, std::ranges::max(uses));
  }
  return best;
}

// Guards the stores against the overlaps of the last tiles and of the last patch.
struct Guard {
  Dims tile_fields;  // the unit of each axis's field, or 0
  Dims patch_fields;
  int64_t bits = kRealStep;
};

std::optional<Guard> make_guard(const Dims& extents, const Dims& tile, const Dims& patch) {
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
    guard.tile_fields.push_back(add_field(extents[axis], tile[axis]));
    guard.patch_fields.push_back(add_field(tile[axis], patch[axis]));
  }
  return position > kGuardBits ? std::nullopt : std::optional(guard);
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
      push(launch, std::inner_product(start.begin(), start.end(), strides.begin(), int64_t{0}));
    }
    if (guard != nullptr) push(launch, guard_offset);
  }
}

// Returns the room for axes in the arguments.
int push_grid(GpuLaunch& launch, const Dims& tile, const Guard& guard, const Order& order,
              const DeviceLimits& limits) {
  const Dims& extents = launch.loop.extents;
  Order axes;
  int64_t tiles = 1;
  for (const int axis : order) {
    if (tile[axis] < extents[axis]) axes.push_back(axis);
    tiles *= ceil_div(extents[axis], tile[axis]);
  }
  launch.groups[1] = ceil_div(tiles, kMaxGroupsX);
  launch.groups[0] = ceil_div(tiles, launch.groups[1]);
  launch.threads[0] = limits.max_threads;
  for (const int64_t word :
       {guard.bits, guard.bits - kRealStep, launch.groups[0], tiles, int64_t{std::ssize(axes)}}) {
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

// `room` is the items that the kernel has storage for; the tile may hold `capacity` of them.
std::optional<GpuLaunch> try_tile(const Loop& loop, const std::vector<int>& staged, int64_t room,
                                  int64_t capacity, int max_steps, const DeviceLimits& limits,
                                  bool force_wide) {
  Order store_order(loop.rank());
  std::iota(store_order.rbegin(), store_order.rend(), 0);
  std::vector<Side> sides{{store_order, item_bytes(loop.stores[0].type)}};
  for (const int i : staged)
    sides.push_back({axes_by_stride(loop.loads[i]), item_bytes(loop.loads[i].type)});
  // A sector that two tiles write costs more than one that two tiles read.
  if (loop.rank() > 0 && !is_aligned(loop.stores[0], kSectorBytes, {store_order.data(), 1})) {
    for (size_t side = 1; side < sides.size(); ++side) sides[side].weight *= kMisalignedStoreBias;
  }
  // The final sweep's runs are a word of its narrowest operand, and at least two costly items.
  const bool costly = std::ranges::any_of(loop.body.steps, is_costly);
  const int narrowest = std::ranges::min(sides, {}, &Side::item_bytes).item_bytes;
  const int final_run = std::max(kWordBytes / narrowest, costly ? tune("T_COSTRUN", 2) : 1);
  const Dims tile = choose_tile(loop.extents, sides, capacity);

  std::vector<Sweep> sweeps;
  bool in_words = true;
  for (size_t side = 0; side < sides.size(); ++side) {
    const Operand& operand = side == 0 ? loop.stores[0] : loop.loads[staged[side - 1]];
    sweeps.push_back(widest_sweep(
        sides[side].order, tile, loop.extents, operand, limits.max_threads,
        side == 0 ? std::min(final_run * sides[0].item_bytes, kMaxAccessBytes) : kWordBytes));
    in_words = in_words && sweeps.back().run * sides[side].item_bytes >= kWordBytes;
  }
  // Narrow items that move one by one need more steps for a tile of useful size.
  if (in_words) max_steps = std::min(max_steps, tune("T_WSTEPS", 16));
  if (std::ranges::any_of(sweeps, [&](const Sweep& sweep) { return sweep.steps > max_steps; }))
    return std::nullopt;
  const std::optional<Guard> guard = make_guard(loop.extents, tile, sweeps[0].patch);
  if (!guard) return std::nullopt;

  GpuLaunch launch = begin_launch(KernelKind::Tiles, loop, force_wide);
  const Sweep& last = sweeps[0];
  std::vector<Dims> columns;
  for (int i = 0; i < loop.operand_count(); ++i) {
    columns.push_back(loop.operand(i).strides_bytes);
    if (last.run > 1 && runs_are_dense(last, tile, loop.extents, loop.operand(i)))
      launch.access[i].ways = 1;
  }
  for (size_t stage = 0; stage < staged.size(); ++stage) {
    const int i = staged[stage];
    int64_t stride = item_bytes(loop.loads[i].type);
    launch.access[i] = {.leader = i,
                        .stage = static_cast<int>(stage),
                        .stage_run = sweeps[stage + 1].run,
                        .tile_start_bytes = launch.shared_bytes};
    launch.shared_bytes += static_cast<int>(room * stride);
    columns[i].assign(loop.rank(), 0);
    for (const int axis : sweeps[stage + 1].order) {
      columns[i][axis] = stride;
      stride *= tile[axis];
    }
  }

  const int full_steps =
      static_cast<int>(std::max<int64_t>(1, room / limits.max_threads / sweeps.back().run));
  const int stage_batch = std::min({max_steps, full_steps, tune("T_SBATCH", 16)});
  int64_t work = 0;
  for (const Step& step : loop.body.steps) work += last.run * (is_costly(step) ? 16 : 1);
  const int batch =
      std::min(max_steps, work > 128 ? tune("T_HBATCH", 2) : (work > 32 ? tune("T_MBATCH", 4) : 8));
  const int grid_rank = push_grid(launch, tile, *guard, store_order, limits);
  push_sweep(launch, last, tile, columns, &*guard, batch, max_steps);
  for (size_t stage = 0; stage < staged.size(); ++stage) {
    const int i = staged[stage];
    push_sweep(launch, sweeps[stage + 1], tile, {loop.loads[i].strides_bytes, columns[i]}, nullptr,
               stage_batch, max_steps);
    push(launch, choose_swizzle(last, columns[i], item_bytes(loop.loads[i].type)));
  }
  if (staged.empty()) {  // MSL has no empty arrays
    push_sweep(launch, {}, tile, std::vector<Dims>(2, Dims(tile.size())), nullptr, 1, max_steps);
    push(launch, 0);
  }
  launch.sizes = {{"kRun", last.run},           {"kBatch", batch},
                  {"kStageBatch", stage_batch}, {"kStages", static_cast<int>(staged.size())},
                  {"kMaxSteps", max_steps},     {"kMaxPatchRank", kMaxPatchRank},
                  {"kMaxGridRank", grid_rank}};
  launch.detail = describe(tile, last, staged.size());
  return launch;
}

}  // namespace

bool wants_tiles(const Loop& loop) {
  if (loop.rank() < 2) return false;
  if (!staged_loads(loop).empty()) return true;
  const int64_t run_bytes = int64_t{rows_run(loop)} * item_bytes(loop.stores[0].type);
  return loop.extents.back() < tune("T_MINROW", kMinRowItems) && run_bytes < kMaxAccessBytes &&
         loop.stores.size() == 1;
}

std::optional<GpuLaunch> plan_tiles(const Loop& loop, const DeviceLimits& limits, bool force_wide) {
  const std::vector<int> staged = staged_loads(loop);
  int64_t widest = item_bytes(loop.stores[0].type);
  int64_t staged_bytes = 0;
  for (const int i : staged) {
    widest = std::max<int64_t>(widest, item_bytes(loop.loads[i].type));
    staged_bytes += item_bytes(loop.loads[i].type);
  }
  const auto room = static_cast<int64_t>(
      std::bit_floor<uint64_t>(std::min(tune("T_TILE", kTileBytes) / widest,
                                        limits.shared_bytes / std::max<int64_t>(staged_bytes, 1))));
  for (int max_steps = tune("T_STEPS", 32); max_steps >= 1; max_steps /= 2) {
    for (int64_t capacity = room; capacity >= kSimdWidth; capacity = capacity * 7 / 8) {
      std::optional<GpuLaunch> launch =
          try_tile(loop, staged, room, capacity, max_steps, limits, force_wide);
      if (!launch) continue;
      if (launch->argument_bytes() <= limits.argument_bytes) return launch;
      break;
    }
  }
  return std::nullopt;
}

}  // namespace strided
