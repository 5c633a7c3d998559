#include "gpu/plan/tiling.h"

#include <algorithm>
#include <bit>
#include <limits>
#include <span>

#include "loop/simplify.h"

namespace strided::gpu {
namespace {

// None of these is measured on Metal. The first four are from `layouts`, `blocks` and other
// transposed activations, on an H100 and an H200.

// For a fold or a compute-bound map that still has enough tiles to fill the device.
constexpr int64_t kLargeTileBytes = 32768;
constexpr int64_t kMinComputeBoundWork = 3;  // for each byte moved
// Of threadgroup memory. With more, too few threadgroups of a map fit at once.
constexpr double kMaxLargeMapFraction = 0.85;
constexpr int64_t kMinRunBytesWithoutBlocks = 128;

// The rest are from benchmarks/sweep.py on an H100.
constexpr int64_t kTileBytes = 16384;      // of the widest staged operand
constexpr int64_t kBlockBytes = 16 << 20;  // of all operands: a part of the cache
// Costs beyond the bytes that are moved, in bytes of a dense copy. A ragged run starts or ends
// inside a sector.
constexpr double kAlignedLoadCost = 12;  // of a run, as are the next three
constexpr double kRaggedLoadCost = 40;
constexpr double kAlignedStoreCost = 8;
constexpr double kRaggedStoreCost = 140;
constexpr double kTileCost = 1000;
constexpr double kRowCost = 6;              // of each row that a tile folds into
constexpr double kOverlapCost = 0.5;        // of each byte that is loaded twice
constexpr double kNarrowChunksCost = 1.07;  // a factor, since there are more to copy
constexpr int64_t kMinStepsForOverlap = 3;  // for each item of it
constexpr int64_t kMaxBatchWork = 256;      // it bounds the code's size
constexpr int64_t kMaxBatch = 4;
constexpr int kSlotsInThread = 4;
constexpr int64_t kMaxWholeRow = 32;  // that one thread folds and stores at once
// Longer rows may be split, and their tile must not depend on where the segments are stored.
constexpr int64_t kMaxRowForStoreCost = 128;
constexpr size_t kMaxSeeds = 8;
// Threadgroup memory is compiled in, so it comes in few sizes: twelfths of the most, from a half.
constexpr int64_t kMemoryFractions = 12;

// The kernels' division is exact for numbers under 2^16.
static_assert(kLargeTileBytes <= 1 << 15);

// The largest loads, and then a map's one store, if it is dense. Where room is short, an aligned
// store of whole words leaves its share to the loads.
std::vector<int> staged_operands(const Loop& loop, size_t most, bool any_layout,
                                 int64_t room_bytes) {
  std::vector<int> staged;
  for (int i = 0; i < std::ssize(loop.loads); ++i) {
    if (can_stage(loop, loop.loads[i])) staged.push_back(i);
  }
  std::ranges::stable_sort(staged, std::greater{},
                           [&](int i) { return loop.items(loop.loads[i]); });
  staged.resize(std::min(staged.size(), most));
  std::ranges::sort(staged);
  const Operand& store = loop.stores[0];
  const Order order = axes_by_stride(store);
  const int size = item_bytes(store.type);
  if (loop.body.reduces() || loop.stores.size() > 1 || order.empty() ||
      store.strides_bytes[order[0]] != size) {
    return staged;
  }
  const bool has_room = staged.size() == 1 && room_bytes > 2 * kTileBytes;
  if (any_layout || has_room || size < kWordBytes ||
      !is_aligned(store, kSectorBytes, {order.data(), 1}))
    staged.push_back(static_cast<int>(loop.loads.size()));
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

// Then the instructions that find and stage a tile add to the time, so tiles should be few.
bool is_compute_bound(const Loop& map) {
  int64_t element_bytes = 0;
  for (int i = 0; i < map.operand_count(); ++i) {
    if (is_bulky(map, map.operand(i))) element_bytes += item_bytes(map.operand(i).type);
  }
  return map.body.work(kCostlyStepWork) >= kMinComputeBoundWork * element_bytes;
}

int64_t max_tile_items(const Loop& loop, const std::vector<int>& staged,
                       const DeviceLimits& limits) {
  int widest = 1;
  int64_t staged_bytes = 0;  // for each element
  for (const int i : staged) {
    const Operand& operand = loop.operand(i);
    widest = std::max(widest, item_bytes(operand.type));
    if (is_bulky(loop, operand)) staged_bytes += item_bytes(operand.type);
  }
  const int64_t large = kLargeTileBytes / widest;
  const bool gains = loop.body.reduces() || (is_compute_bound(loop) &&
                                             static_cast<double>(large * staged_bytes) <=
                                                 kMaxLargeMapFraction * limits.threadgroup_bytes);
  const bool fills_device = loop.size() >= limits.busy_groups * large;
  return gains && fills_device ? large : kTileBytes / widest;
}

int choose_batch(const Body& body) {
  return static_cast<int>(std::bit_floor<uint64_t>(
      std::clamp<int64_t>(kMaxBatchWork / body.work(kCostlyStepWork), 1, kMaxBatch)));
}

// As totals_of in metal/tile_folds.h.
int64_t slot_bytes(const Loop& loop) {
  int64_t planes = 0;
  for (const Step& step : loop.body.steps) {
    if (step.kind == StepKind::Reduce) planes += is_float_sum(step) ? 2 : 1;
  }
  return planes * carrier_bytes(loop);
}

class Tiler {
 public:
  Tiler(const Loop& loop, const DeviceLimits& limits, int64_t segments, size_t max_stages,
        ChunkWidth chunks)
      : loop_(loop),
        threads_(limits.max_threads),
        room_bytes_(limits.threadgroup_bytes),
        store_(static_cast<int>(loop.loads.size())),
        chunks_(chunks) {
    tiling_.any_layout = chunks == ChunkWidth::AnyLayout;
    staged_ = staged_operands(loop, max_stages, tiling_.any_layout, room_bytes_);
    for (int i = 0; i < loop.operand_count(); ++i) {
      const Operand& operand = loop.operand(i);
      orders_.push_back(operand.buffer == kNoBuffer ? Order{} : axes_by_stride(operand));
      items_.push_back(static_cast<double>(loop.items(operand)));
    }
    max_items_ = max_tile_items(loop, staged_, limits);
    tiling_.whole_rows = loop.body.reduces() && segments == 1 &&
                         loop.reduced_size() <= kMaxWholeRow &&
                         loop.kept_size() >= limits.min_items_for_own_kernel;
    tiling_.batch = choose_batch(loop.body);
  }

  std::optional<GpuTiling> choose() && {
    const std::optional<Dims> steps = cheapest_steps();
    if (!steps) return std::nullopt;
    lay_out(*steps);
    tiling_.cost = cost(tiling_.tile);
    const int64_t quantum = room_bytes_ / kMemoryFractions;
    const int64_t least = tiling_.any_layout ? room_bytes_ : room_bytes_ / 2;
    tiling_.threadgroup_bytes =
        std::clamp(ceil_div(tiling_.threadgroup_bytes, quantum) * quantum, least, room_bytes_);
    order_grid();
    for (int i = 0; i < loop_.operand_count(); ++i)
      tiling_.columns.push_back({loop_.operand(i).strides_bytes, false});
    for (const Staging& staging : tiling_.stagings)
      tiling_.columns[staging.operand] = {staging.strides_bytes, true};
    choose_lines();
    for (Staging& staging : tiling_.stagings)
      staging.parts = deal_runs(staging, tiling_.tile.lengths[0], threads_);
    return std::move(tiling_);
  }

 private:
  [[nodiscard]] int64_t slots(int64_t rows) const {
    return tiling_.whole_rows ? 0 : std::max<int64_t>(rows, threads_);
  }

  // Tiles overlap by up to a sector of the store, if that lets each write whole sectors.
  const TileShape& tile_for(const Dims& steps) {
    TileShape& tile = tiling_.tile;
    tile.set(loop_.extents, steps);
    if (staged_.empty() || staged_.back() != store_) return tile;
    const Runs runs = find_runs(loop_, store_, orders_[store_], tile);
    const int axis = runs.cut_axis;
    if (axis < 0) return tile;
    const int64_t overlap =
        ceil_div(kSectorBytes - runs.start_alignment, loop_.stores[0].strides_bytes[axis]);
    if (overlap > 0 && overlap * kMinStepsForOverlap < steps[axis] &&
        steps[axis] + overlap < loop_.extents[axis])
      tile.set(loop_.extents, steps, axis, overlap);
    return tile;
  }

  [[nodiscard]] double cost(const TileShape& tile) const {
    const auto tiles = static_cast<double>(volume(tile.counts));
    const int seam = tile.overlap_axis;
    const double loaded = seam < 0 ? 1
                                   : static_cast<double>(tile.lengths[0][seam]) /
                                         static_cast<double>(tile.steps[seam]);
    const double rows =
        loop_.body.reduces() ? static_cast<double>(volume(tile.steps, 0, loop_.kept_rank)) : 0;
    double total = tiles * (kTileCost + rows * kRowCost);
    for (int i = 0; i < loop_.operand_count(); ++i) {
      if (orders_[i].empty()) continue;
      const Runs runs = find_runs(loop_, i, orders_[i], tile);
      double uncut = items_[i];  // the runs that there would be, if their last axis were whole
      for (const int axis : std::span(orders_[i]).first(runs.rank))
        uncut /= static_cast<double>(loop_.extents[axis]);
      const double count =
          uncut * (runs.cut_axis < 0 ? 1 : static_cast<double>(tile.counts[runs.cut_axis]));
      const bool aligned = runs.alignment() == kSectorBytes;
      if (i < store_) {
        total += count * (runs.cut_axis == seam ? 1 : loaded) *
                 (aligned ? kAlignedLoadCost : kRaggedLoadCost);
        total += items_[i] * item_bytes(loop_.loads[i].type) * (loaded - 1) * kOverlapCost;
      } else if (loop_.reduced_size() <= kMaxRowForStoreCost) {
        total += count * kAlignedStoreCost;
        if (!aligned) total += (seam < 0 ? count : uncut) * kRaggedStoreCost;
      }
    }
    return total;
  }

  // Growth is greedy, so a large loop also tries starting from each operand's first axes, whole.
  std::optional<Dims> cheapest_steps() {
    const Dims unit(loop_.rank(), 1);
    Dims smallest = unit;
    for (int axis = loop_.kept_rank; tiling_.whole_rows && axis < loop_.rank(); ++axis)
      smallest[axis] = loop_.extents[axis];
    std::vector<Dims> seeds{smallest};
    for (int i = 0; i < loop_.operand_count() && !tiling_.any_layout; ++i) {
      Dims seed = smallest;
      for (const int axis : orders_[i]) {
        seed[axis] = loop_.extents[axis];
        if (volume(seed) > max_items_) break;
        if (std::ranges::count(seeds, seed) == 0 && seeds.size() < kMaxSeeds) seeds.push_back(seed);
      }
    }
    const BoxCost cost_of = [&](const Dims& steps) { return cost(tile_for(steps)); };
    const BoxFits fits = [&](const Dims& steps) { return lay_out(steps); };
    std::optional<Dims> best;
    for (const Dims& seed : seeds) {
      if (!fits(seed)) continue;
      Dims steps = grow_box(loop_.extents, unit, seed, cost_of, fits);
      if (!best || cost_of(steps) < cost_of(*best)) best = std::move(steps);
    }
    return best;
  }

  // Returns whether the tile fits.
  bool lay_out(const Dims& steps) {
    if (volume(steps) > max_items_) return false;
    const int64_t totals = loop_.body.reduces() ? slots(volume(steps, 0, loop_.kept_rank)) : 0;
    if (totals > int64_t{kSlotsInThread} * threads_) return false;
    tiling_.totals_bytes = ceil_div(totals * slot_bytes(loop_), kMaxAccessBytes) * kMaxAccessBytes;
    tiling_.threadgroup_bytes = tiling_.totals_bytes;
    tiling_.stagings.clear();
    const TileShape& tile = tile_for(steps);
    for (const int i : staged_) {
      tiling_.stagings.push_back(stage(loop_, i, orders_[i], tile, chunks_));
      tiling_.threadgroup_bytes += tiling_.stagings.back().bytes;
    }
    return tiling_.threadgroup_bytes <= room_bytes_;
  }

  // Neighbouring tiles share sectors and pages, so they should run at about the same time. First
  // come the axes on which runs end: the store's, if its tiles fit the cache, and then those with
  // few tiles before those with many. If there are three such, or two and a run is short, tiles run
  // in blocks, along the kept axes.
  void order_grid() {
    const TileShape& tile = tiling_.tile;
    constexpr int64_t kLast = std::numeric_limits<int64_t>::max();
    Dims priority(loop_.rank(), kLast);
    int64_t element_bytes = 0;
    bool has_short_runs = false;
    int store_end = -1;
    for (int i = 0; i < loop_.operand_count(); ++i) {
      if (orders_[i].empty() || !is_bulky(loop_, loop_.operand(i))) continue;
      element_bytes += item_bytes(loop_.operand(i).type);
      const auto end =
          std::ranges::find_if(orders_[i], [&](int axis) { return tile.counts[axis] > 1; });
      if (end == orders_[i].end()) continue;
      priority[*end] = tile.counts[*end];
      if (i == store_) store_end = *end;
      has_short_runs = has_short_runs ||
                       find_runs(loop_, i, orders_[i], tile).bytes[0] < kMinRunBytesWithoutBlocks;
    }
    const int64_t tile_bytes = element_bytes * volume(tile.steps);
    if (store_end >= 0 && tile.counts[store_end] * tile_bytes <= kBlockBytes)
      priority[store_end] = 0;
    tiling_.grid_order = final_order(loop_);
    std::ranges::stable_sort(tiling_.grid_order, {}, [&](int axis) { return priority[axis]; });
    tiling_.block = tile.steps;
    if (loop_.rank() - std::ranges::count(priority, kLast) <= (has_short_runs ? 1 : 2)) return;
    const int64_t reduced = volume(tile.steps, loop_.kept_rank, loop_.rank());
    TileShape blocks;
    tiling_.block = grow_box(
        loop_.extents, tile.steps, tile.steps,
        [&](const Dims& block) {
          blocks.set(loop_.extents, block);
          return cost(blocks);
        },
        [&](const Dims& block) {
          return volume(block) <= kBlockBytes / element_bytes &&
                 volume(block, loop_.kept_rank, loop_.rank()) == reduced;
        });
  }

  void choose_lines() {
    const Dims& tile = tiling_.tile.lengths[0];
    const Order order = final_order(loop_);
    if (!loop_.body.reduces()) {
      tiling_.lines = map_lines(tile, order, tiling_.columns, tiling_.batch, threads_);
      return;
    }
    const auto first_reduced = order.begin() + loop_.kept_rank;
    tiling_.row_order = without_flat_axes({order.begin(), first_reduced}, tile);
    const int64_t rows = volume(tile, 0, loop_.kept_rank);
    tiling_.lines = fold_lines(tile, Order(first_reduced, order.end()), rows, tiling_.batch,
                               tiling_.whole_rows ? 1 : threads_);
  }

  const Loop& loop_;
  int threads_;
  int64_t room_bytes_;
  int store_;  // the number of the first
  ChunkWidth chunks_;
  std::vector<int> staged_;
  std::vector<Order> orders_;  // each operand's axes, by stride
  std::vector<double> items_;
  int64_t max_items_;
  GpuTiling tiling_;
};

}  // namespace

bool can_stage(const Loop& loop, const Operand& load) {
  return load.buffer != kNoBuffer && loop.items(load) > 1 &&
         load.offset_bytes % item_bytes(load.type) == 0 &&
         (!loop.body.reduces() || loop.varies_within_row(load));
}

std::optional<GpuTiling> choose_tiling(const Loop& loop, const DeviceLimits& limits,
                                       int64_t segments, size_t max_stages) {
  const auto choose = [&](ChunkWidth chunks) {
    return Tiler(loop, limits, segments, max_stages, chunks).choose();
  };
  if (loop.size() < limits.min_items_for_own_kernel) return choose(ChunkWidth::AnyLayout);
  std::optional<GpuTiling> wide = choose(ChunkWidth::Wide);
  if (!wide || std::ranges::none_of(wide->stagings, &Staging::has_narrower_chunk)) return wide;
  std::optional<GpuTiling> narrow = choose(ChunkWidth::Narrow);
  return narrow && narrow->cost * kNarrowChunksCost < wide->cost ? narrow : wide;
}

}  // namespace strided::gpu
