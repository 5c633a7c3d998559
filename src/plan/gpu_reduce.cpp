#include <algorithm>
#include <bit>
#include <functional>
#include <numeric>

#include "plan/gpu_launch.h"
#include "plan/simplify.h"

namespace strided {
namespace {

// All from `layouts`, `blocks` and benchmarks/reductions.py on an H100; none is measured on Metal.
constexpr int kBytesInFlight = 64;  // for one thread; twice this if the row is used again
constexpr int kMaxLoadsInFlight = 16;
constexpr int kMaxRun = 8;
// Each way, when operands disagree on the inner axis; and across rows that are used again, each of
// which takes registers.
constexpr int kShortRun = 4;
constexpr int kMixedLanes = 16;
constexpr int kBatchesInLane = 4;  // with more, the last threadgroups leave the device idle
constexpr int kSpreadRows = 4;
constexpr int kMaxShortBatches = 8;
constexpr int64_t kMinRunBytes = 64;  // an operand with shorter runs is better staged
// A store that is smaller than this beside a load may go in any order (benchmarks/sweep.py).
constexpr int64_t kMaxLoadOverOrderedStore = 32;
// A loop this small is in the cache. It takes a sector from each row, to have more threadgroups.
constexpr int64_t kMaxNarrowItems = int64_t{1} << 20;

int log2_ceil(int64_t n) { return static_cast<int>(std::bit_width(static_cast<uint64_t>(n - 1))); }

struct Shape {
  Loop loop;
  std::vector<bool> across;  // for each operand: its memory runs along a kept axis
  int run = 1;
  int rows = 1;  // for each thread
  bool rows_adjoin = false;
  int batch = 1;
  bool one_batch = false;
  bool mixed = false;  // some operands run along rows, and some across
  int lane_shift = 0;
  int lane_bits = 0;
  int row_threads = 1;
  int64_t runs = 1;
  int64_t groups = 1;

  // About how many neighbouring rows a thread reads at once.
  [[nodiscard]] int rows_together() const { return rows_adjoin ? kShortRun : 1; }
};

// Puts the axes that bulky operands run along innermost. Returns which of the two kinds there are.
std::pair<bool, bool> find_inner_axes(Shape& shape) {
  Loop& loop = shape.loop;
  std::array<int, 2> inner{-1, -1};  // kept, reduced
  for (int i = 0; i < loop.operand_count(); ++i) {
    const std::vector<int> order = axes_by_stride(loop.operand(i));
    shape.across.push_back(!order.empty() && order[0] < loop.kept_rank);
    int& chosen = inner[shape.across[i] ? 0 : 1];
    if (streams(loop, loop.operand(i)) && chosen < 0) chosen = order[0];
  }
  std::vector<int> axes(loop.rank());
  std::iota(axes.begin(), axes.end(), 0);
  const auto first_reduced = axes.begin() + loop.kept_rank;
  std::stable_partition(axes.begin(), first_reduced, [&](int axis) { return axis != inner[0]; });
  std::stable_partition(first_reduced, axes.end(), [&](int axis) { return axis != inner[1]; });
  select_axes(loop, axes);
  return {inner[0] >= 0, inner[1] >= 0};
}

// The items that the largest load has in a row before its order turns from kept axes to reduced
// ones, or the other way.
int64_t unbroken_items(const Loop& loop) {
  const Operand* largest = loop.stores.data();
  for (const Operand& load : loop.loads) {
    if (streams(loop, load) && loop.items(load) > loop.items(*largest)) largest = &load;
  }
  const std::vector<int> order = axes_by_stride(*largest);
  int64_t items = 1;
  for (const int axis : order) {
    if ((axis < loop.kept_rank) != (order[0] < loop.kept_rank)) break;
    items *= loop.extents[axis];
  }
  return items;
}

// The longest run in which every bulky operand of one kind is dense.
int longest_run(const Shape& shape, bool across, int most) {
  const Loop& loop = shape.loop;
  const int axis = (across ? loop.kept_rank : loop.rank()) - 1;
  for (int run = most; run > 1; run /= 2) {
    bool fits = loop.extents[axis] % run == 0;
    for (int i = 0; fits && i < loop.operand_count(); ++i) {
      const Operand& operand = loop.operand(i);
      fits = shape.across[i] != across || !streams(loop, operand) ||
             (run * item_bytes(operand.type) <= kMaxAccessBytes &&
              access_along(loop, i, axis, run).ways == 1);
    }
    if (fits) return run;
  }
  return 1;
}

int loads_in_flight(const Shape& shape, bool reused) {
  const int items = shape.run * shape.rows;
  int bytes = 0;
  for (const Operand& load : shape.loop.loads) {
    // A held item takes a whole register.
    if (streams(shape.loop, load)) bytes += items * std::max(item_bytes(load.type), reused ? 4 : 1);
  }
  const int by_bytes = (reused ? 2 * kBytesInFlight : kBytesInFlight) / std::max(bytes, 1);
  const int by_code = kMaxUnrolledSteps / (static_cast<int>(shape.loop.body.steps.size()) * items);
  return static_cast<int>(
      std::bit_floor<unsigned>(std::clamp(std::min(by_bytes, by_code), 1, kMaxLoadsInFlight)));
}

Shape choose_shape(const Loop& loop, const DeviceLimits& limits) {
  Shape shape{.loop = loop};
  const auto [any_across, any_along] = find_inner_axes(shape);
  const bool mixed = shape.mixed = any_across && any_along;
  const bool reused = schedule(loop).passes > 1 || loop.varies_within_row(loop.stores[0]);
  if (any_along) shape.run = longest_run(shape, false, mixed ? kShortRun : kMaxRun);
  if (any_across) shape.rows = longest_run(shape, true, mixed || reused ? kShortRun : kMaxRun);
  shape.rows_adjoin = shape.rows > 1;
  shape.runs = loop.reduced_size() / shape.run;
  shape.batch = loads_in_flight(shape, reused);

  // Short rows cannot fill a batch, and a lone column is too narrow, so a thread takes several.
  const int64_t kept = loop.kept_size();
  const bool is_short = shape.runs <= int64_t{shape.batch} * kMaxShortBatches;
  if (!shape.rows_adjoin && kept >= int64_t{kSpreadRows} * kSimdWidth &&
      kept * loop.reduced_size() >= kMaxNarrowItems && (is_short || (any_across && !reused))) {
    shape.rows = std::clamp(shape.batch / 2, 1, kSpreadRows);
    shape.batch /= shape.rows;
  }

  const int thread_bits = log2_ceil(limits.max_threads);
  const int simd_bits = log2_ceil(kSimdWidth);
  const int one_batch_bits = log2_ceil(ceil_div(shape.runs, shape.batch));
  // With few rows, the spare threads become lanes.
  const int spare_bits = thread_bits - log2_ceil(ceil_div(kept, shape.rows));
  int wanted_bits = thread_bits;
  if (mixed) {
    wanted_bits = log2_ceil(kMixedLanes);
  } else if (any_across) {
    const int64_t inner = ceil_div(unbroken_items(loop), shape.rows_adjoin ? shape.rows : 1);
    shape.lane_shift = std::min(log2_ceil(inner), simd_bits);
    if (kept * loop.reduced_size() <= kMaxNarrowItems && shape.runs > limits.max_threads) {
      shape.lane_shift =
          std::min(shape.lane_shift, log2_ceil(kSectorBytes / kWordBytes / shape.rows_together()));
    }
    const bool is_busy = kept / shape.rows >= limits.busy_groups * limits.max_threads;
    if (reused) {
      shape.lane_shift = std::min(
          shape.lane_shift,
          std::max(log2_ceil(kSimdWidth / shape.rows_together()), thread_bits - one_batch_bits));
    }
    wanted_bits = (is_busy && !reused ? simd_bits : thread_bits) - shape.lane_shift;
  } else if (!reused && kept * kSimdWidth >= limits.busy_groups * limits.max_threads) {
    const int64_t runs = ceil_div(unbroken_items(loop), shape.run);
    wanted_bits = std::max(std::min(simd_bits, log2_ceil(runs)),
                           log2_ceil(ceil_div(runs, int64_t{shape.batch} * kBatchesInLane)));
  }
  shape.lane_bits =
      std::clamp(std::max(wanted_bits, spare_bits), 0, std::min(one_batch_bits, thread_bits));
  shape.lane_shift = std::min(shape.lane_shift, thread_bits - shape.lane_bits);
  const int64_t runs_in_lane = ceil_div(shape.runs, int64_t{1} << shape.lane_bits);
  if (runs_in_lane <= shape.batch &&
      kept * loop.reduced_size() >= limits.min_items_for_own_kernel) {
    shape.one_batch = true;
    shape.batch = static_cast<int>(runs_in_lane);
  }
  shape.row_threads = limits.max_threads >> shape.lane_bits;
  shape.groups = ceil_div(kept, int64_t{shape.row_threads} * shape.rows);
  return shape;
}

// Whether a load's order leaves the reduced axes after a short run, while a row has more lanes than
// that run feeds. The other lanes then use part of a sector each. A tile is up to four times as
// quick (benchmarks/sweep.py, H100 and H200).
bool scatters_lanes(const Shape& shape, const Operand& load) {
  const Loop& loop = shape.loop;
  if (!streams(loop, load)) return false;
  const std::vector<int> order = axes_by_stride(load);
  const bool across = order[0] < loop.kept_rank;
  int64_t reduced = 1;
  for (const int axis : order) {
    if (std::abs(load.strides_bytes[axis]) >= (across ? kSectorBytes : kMinRunBytes)) break;
    if (axis >= loop.kept_rank) {
      reduced *= loop.extents[axis];
    } else if (reduced > 1) {
      return across ? reduced < int64_t{1} << shape.lane_bits
                    : log2_ceil(ceil_div(reduced, shape.run)) < shape.lane_bits;
    }
  }
  return false;
}

bool order_matters(const Loop& loop, int operand) {
  if (operand < std::ssize(loop.loads)) return is_bulky(loop, loop.loads[operand]);
  return std::ranges::all_of(loop.loads, [&](const Operand& load) {
    return loop.bytes(load) <= kMaxLoadOverOrderedStore * loop.bytes(loop.operand(operand));
  });
}

// The first pass that needs each load; 0 for those that have one item for each row.
std::vector<int> first_passes(const Loop& loop, const Schedule& when) {
  const Body& body = loop.body;
  std::vector<int> first(loop.loads.size(), when.passes + 1);
  for (size_t fold = 0; fold < body.steps.size(); ++fold) {
    if (body.steps[fold].kind != StepKind::Reduce) continue;
    const std::vector<bool> needed = body.needed_by({body.steps[fold].args[0]}, false);
    for (size_t i = 0; i < needed.size(); ++i) {
      if (!needed[i] || body.steps[i].kind != StepKind::Load) continue;
      first[body.steps[i].args[0]] = std::min(first[body.steps[i].args[0]], when.pass[fold]);
    }
  }
  for (size_t i = 0; i < first.size(); ++i) {
    if (!loop.varies_within_row(loop.loads[i])) first[i] = 0;
  }
  return first;
}

}  // namespace

bool wants_tile_folds(const Loop& unordered) {
  if (schedule(unordered).passes > 1 || unordered.varies_within_row(unordered.stores[0]))
    return false;
  const Shape shape = choose_shape(unordered, {});
  const Loop& loop = shape.loop;
  const auto moves_part_of_a_word = [&](const Operand& load) {
    return streams(loop, load) && item_bytes(load.type) * shape.run < kWordBytes;
  };
  if (loop.kept_size() * loop.reduced_size() >= kMinItemsToRealign && !shape.rows_adjoin &&
      std::ranges::any_of(loop.loads, moves_part_of_a_word)) {
    return true;
  }
  if (std::ranges::any_of(loop.loads, std::bind_front(scatters_lanes, std::cref(shape))))
    return true;
  std::array<std::vector<int>, 2> agreed;  // for loads that start across rows, and along them
  for (int i = 0; i < loop.operand_count(); ++i) {
    const Operand& operand = loop.operand(i);
    if (!order_matters(loop, i)) continue;
    // The axes that make up its first few sectors must be those that the kernel takes first.
    std::vector<int> first;
    std::array<int, 2> next{loop.kept_rank - 1, loop.rank() - 1};
    int64_t bytes = item_bytes(operand.type);
    for (const int axis : axes_by_stride(operand)) {
      if (bytes >= kMinRunBytes) break;
      int& expected = next[axis < loop.kept_rank ? 0 : 1];
      while (expected > axis && operand.strides_bytes[expected] == 0) --expected;
      if (axis != expected--) return true;
      first.push_back(axis);
      bytes *= loop.extents[axis];
    }
    if (!streams(loop, operand)) continue;
    std::vector<int>& others = agreed[shape.across[i] ? 0 : 1];
    const auto [own, theirs] = std::ranges::mismatch(first, others);
    if (own != first.end() && theirs != others.end()) return true;
    others = first;
  }
  return shape.mixed && (shape.run == 1 || !shape.rows_adjoin);
}

GpuLaunch plan_reduce(const Loop& unordered, const DeviceLimits& limits, bool force_wide,
                      int64_t shares, int64_t share_items) {
  const Shape shape = choose_shape(unordered, limits);
  const Loop& loop = shape.loop;
  GpuLaunch launch = begin_launch(Skeleton::Reduce, loop, force_wide);
  const Schedule when = schedule(loop);
  const std::vector<int> first = first_passes(loop, when);
  const int along_axis = loop.rank() > loop.kept_rank ? loop.rank() - 1 : -1;
  const int across_axis = loop.kept_rank - 1;
  for (int i = 0; i < loop.operand_count(); ++i) {
    const bool varies = loop.varies_within_row(loop.operand(i));
    const bool across = shape.rows_adjoin && (shape.run == 1 || shape.across[i] || !varies);
    Access access = across ? access_along(loop, i, across_axis, shape.rows)
                           : access_along(loop, i, along_axis, varies ? shape.run : 1);
    const bool shares_align = share_items % shape.rows == 0 || i < std::ssize(loop.loads);
    if (access.ways > 1 || !shares_align) access = access_along(loop, i, -1, 1);
    access.runs_across = across;
    access.first_pass = i < std::ssize(first) ? first[i] : 0;
    launch.access[i] = access;
  }

  const int64_t quantum = int64_t{shape.batch} << shape.lane_bits;
  const int64_t even_share = ceil_div(shape.runs, shares);
  const int64_t whole_batches = ceil_div(even_share, quantum) * quantum;
  launch.groups = {shape.groups, shares, 1};
  launch.rounds = whole_batches / quantum;
  launch.threads[0] = limits.max_threads;
  push_strides(launch, along_axis);
  push_strides(launch, across_axis);
  push_share_steps(launch, share_items);
  const int kept_rank = push_axes(launch, 0, loop.kept_rank);
  const int reduced_rank = push_axes(launch, loop.kept_rank, loop.rank(), shape.run);
  for (const int64_t word : {loop.kept_size(), shape.runs, whole_batches, int64_t{shape.lane_shift},
                             int64_t{shape.lane_bits}, int64_t{shape.row_threads}}) {
    push(launch, word);
  }
  launch.shared_bytes = limits.max_threads * shape.rows * carrier_bytes(loop);
  launch.sizes = {{"kRun", shape.run},
                  {"kRows", shape.rows},
                  {"kRowsAdjoin", shape.rows_adjoin ? 1 : 0},
                  {"kBatch", shape.batch},
                  {"kOneBatch", shape.one_batch ? 1 : 0},
                  {"kPasses", when.passes},
                  {"kStoresElements", loop.varies_within_row(loop.stores[0]) ? 1 : 0},
                  {"kKeptRank", kept_rank},
                  {"kReducedRank", reduced_rank},
                  {"kSimdWidth", kSimdWidth}};
  launch.detail = std::to_string(1 << shape.lane_bits) + " lanes for each of " +
                  std::to_string(loop.kept_size()) + " rows, runs of " + std::to_string(shape.run) +
                  " along and " + std::to_string(shape.rows_adjoin ? shape.rows : 1) + " across";
  return launch;
}

}  // namespace strided
