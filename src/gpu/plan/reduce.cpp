#include "gpu/plan/reduce.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <functional>
#include <numeric>

#include "gpu/plan/shifted_sums.h"
#include "loop/simplify.h"

namespace strided::gpu {
namespace {

// All from `layouts`, `blocks` and benchmarks/reductions.py on an H100; none is measured on Metal.
constexpr int kBytesInFlight = 64;  // for one thread; twice this if the row is used again
constexpr int kMaxLoadsInFlight = 16;
constexpr int kMaxRun = 8;
// Each way, when operands disagree on the inner axis; and across rows that are used again, each of
// which takes registers.
constexpr int kShortRun = 4;
constexpr int kMaxRowWords = 48;  // of registers, for the totals and the values of a thread's rows
constexpr int kMixedLanes = 16;
constexpr int kBatchesInLane = 4;  // with more, the last threadgroups leave the device idle
constexpr int kSpreadRows = 4;
constexpr int kMaxShortBatches = 8;
constexpr int64_t kMinRunBytes = 64;  // an operand with shorter runs is better staged
// A store that is smaller than this beside a load may go in any order (benchmarks/sweep.py).
constexpr int64_t kMaxLoadOverOrderedStore = 32;
// A loop this small is in the cache. It takes a sector from each row, to have more threadgroups.
constexpr int64_t kMaxNarrowItems = int64_t{1} << 20;
constexpr int64_t kFewestRowsForSimdScans = 2048;
// A scan across rows is quickest with this many times fewer threadgroups than keep the device busy
// (benchmarks/families.py, H200).
constexpr int64_t kBusyOverScanningGroups = 4;

int log2_ceil(int64_t n) { return static_cast<int>(std::bit_width(static_cast<uint64_t>(n - 1))); }

// Which way the bulky operands' memory runs.
enum class Direction : uint8_t {
  AlongRows,   // as in a sum over the last axis
  AcrossRows,  // as in a sum over the first
  Both,        // some operands each way
  None,        // the items are computed, as noise is
  Woven,       // a few items along a row and then across, as in a norm of groups of channels
};

struct LaneLayout {
  Loop loop;
  Direction direction{};
  bool reused = false;        // a row is read again, by a later pass or for a store of each item
  bool is_stretched = false;  // a thread takes twice the registers, so that the row stays in them
  std::vector<bool> across;   // for each operand: its memory runs along a kept axis
  int run = 1;
  int rows = 1;  // for each thread
  bool rows_adjoin = false;
  int batch = 1;
  bool one_batch = false;
  int lane_shift = 0;
  int lane_bits = 0;
  int row_threads = 1;
  int64_t runs = 1;
  int64_t groups = 1;

  // About how many neighbouring rows a thread reads at once.
  [[nodiscard]] int rows_together() const { return rows_adjoin ? kShortRun : 1; }
};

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
int longest_run(const LaneLayout& layout, bool across, int most, const DeviceLimits& limits) {
  const Loop& loop = layout.loop;
  const int axis = (across ? loop.kept_rank : loop.rank()) - 1;
  for (int run = most; run > 1; run /= 2) {
    bool fits = loop.extents[axis] % run == 0;
    for (int i = 0; fits && i < loop.operand_count(); ++i) {
      const Operand& operand = loop.operand(i);
      fits = layout.across[i] != across || !streams(loop, operand) ||
             (run * item_bytes(operand.type) <= kMaxAccessBytes &&
              access_along(loop, i, axis, run).ways <= 1 && takes_runs(loop, i, axis, run, limits));
    }
    if (fits) return run;
  }
  return 1;
}

// The registers that a thread needs for each of its rows.
int words_for_each_row(const Loop& loop) {
  int words = 0;
  for (const Operand& load : loop.loads)
    words += !loop.varies_within_row(load) && loop.items(load) > 1 ? 1 : 0;
  for (const Step& step : loop.body.steps)
    words += !step.accumulates() ? 0 : step.is_shifted() ? 4 : is_float_sum(step) ? 3 : 2;
  return words;
}

// Puts the axes that bulky operands run along innermost, and finds the longest runs along them.
void find_runs(LaneLayout& layout, const DeviceLimits& limits) {
  Loop& loop = layout.loop;
  std::array<int, 2> inner{-1, -1};  // kept, reduced
  for (int i = 0; i < loop.operand_count(); ++i) {
    const std::vector<int> order = axes_by_stride(loop.operand(i));
    layout.across.push_back(!order.empty() && order[0] < loop.kept_rank);
    int& chosen = inner[layout.across[i] ? 0 : 1];
    if (streams(loop, loop.operand(i)) && chosen < 0) chosen = order[0];
  }
  std::vector<int> axes(loop.rank());
  std::iota(axes.begin(), axes.end(), 0);
  const auto first_reduced = axes.begin() + loop.kept_rank;
  std::stable_partition(axes.begin(), first_reduced, [&](int axis) { return axis != inner[0]; });
  std::stable_partition(first_reduced, axes.end(), [&](int axis) { return axis != inner[1]; });
  select_axes(loop, axes);
  const bool any_across = inner[0] >= 0;
  const bool any_along = inner[1] >= 0;
  const bool both = any_across && any_along;
  layout.direction = both         ? Direction::Both
                     : any_across ? Direction::AcrossRows
                                  : Direction::AlongRows;
  if (!any_along && !any_across && loop.size() >= limits.min_items_for_own_kernel &&
      loop.body.work(kCostlyStepWork) > kCostlyStepWork && loop.rank() > loop.kept_rank &&
      std::ranges::none_of(loop.loads, [&](const Operand& load) {
        return load.buffer != kNoBuffer && loop.varies_within_row(load);
      })) {
    layout.direction = Direction::None;
    layout.run = longest_run(layout, false, kShortRun, limits);
  }
  if (any_along) layout.run = longest_run(layout, false, both ? kShortRun : kMaxRun, limits);
  const bool is_heavy = words_for_each_row(loop) * kMaxRun > kMaxRowWords;
  if (any_across)
    layout.rows =
        longest_run(layout, true, both || layout.reused || is_heavy ? kShortRun : kMaxRun, limits);
  layout.rows_adjoin = layout.rows > 1;
  layout.runs = loop.reduced_size() / layout.run;
}

int loads_in_flight(const LaneLayout& layout) {
  if (layout.direction == Direction::None) return 1;
  const bool is_across = layout.direction == Direction::AcrossRows;
  // Shifted sums take registers for each of a thread's rows, and those rows are not held.
  const bool reused = layout.reused && !(is_across && std::ranges::any_of(layout.loop.body.steps,
                                                                          &Step::is_shifted));
  const int items = layout.run * layout.rows;
  int bytes = 0;
  for (const Operand& load : layout.loop.loads) {
    // A held item takes a whole register.
    if (streams(layout.loop, load) && !is_neighbour(layout.loop, load))
      bytes += items * std::max(item_bytes(load.type), reused ? 4 : 1);
  }
  const bool scans_across = is_across && layout.loop.body.first_scan() != nullptr;
  const int depth = layout.is_stretched ? 4 : reused || scans_across ? 2 : 1;
  const int by_bytes = kBytesInFlight * depth / std::max(bytes, 1);
  const int by_code = kMaxUnrolledSteps / (static_cast<int>(layout.loop.body.steps.size()) * items);
  return static_cast<int>(
      std::bit_floor<unsigned>(std::clamp(std::min(by_bytes, by_code), 1, kMaxLoadsInFlight)));
}

// Neighbouring threads take neighbouring rows. Sets how many do, and returns the lane bits wanted.
int lanes_across_rows(LaneLayout& layout, const DeviceLimits& limits, int one_batch_bits) {
  const Loop& loop = layout.loop;
  const int thread_bits = log2_ceil(limits.max_threads);
  const int64_t neighbours = ceil_div(unbroken_items(loop), layout.rows_adjoin ? layout.rows : 1);
  int& shift = layout.lane_shift = std::min(log2_ceil(neighbours), log2_ceil(kSimdWidth));
  const int sector_shift = log2_ceil(kSectorBytes / kWordBytes / layout.rows_together());
  const bool is_in_cache = loop.size() <= kMaxNarrowItems;
  if (is_in_cache && layout.runs > limits.max_threads) shift = std::min(shift, sector_shift);
  if (loop.body.first_scan() != nullptr) {  // it has no segments to fill the device with
    const int64_t row_threads = ceil_div(
        ceil_div(loop.kept_size(), layout.rows) * kBusyOverScanningGroups, limits.busy_groups);
    shift = std::min(shift, std::max(log2_ceil(row_threads), sector_shift));
  }
  if (layout.reused) {
    // Enough lanes to hold the row in registers, if a line's worth stays together.
    shift = std::min(shift, std::max(log2_ceil(kSimdWidth / layout.rows_together() /
                                               (layout.is_stretched ? 2 : 1)),
                                     thread_bits - one_batch_bits));
    return thread_bits - shift;
  }
  const bool rows_fill_device =
      loop.kept_size() / layout.rows >= limits.busy_groups * limits.max_threads;
  return (rows_fill_device ? log2_ceil(kSimdWidth) : thread_bits) - shift;
}

// Neighbouring threads share a row. Returns the lane bits wanted.
int lanes_along_rows(const LaneLayout& layout, const DeviceLimits& limits) {
  const bool simd_groups_fill_device =
      layout.loop.kept_size() * kSimdWidth >= limits.busy_groups * limits.max_threads;
  // Past a SIMD group, each run of a scan would wait at barriers.
  if (layout.loop.body.first_scan() != nullptr &&
      layout.loop.kept_size() >= kFewestRowsForSimdScans)
    return log2_ceil(kSimdWidth);
  if (layout.reused || !simd_groups_fill_device) return log2_ceil(limits.max_threads);
  const int64_t runs = ceil_div(unbroken_items(layout.loop), layout.run);
  return std::max(log2_ceil(std::min<int64_t>(kSimdWidth, runs)),
                  log2_ceil(ceil_div(runs, int64_t{layout.batch} * kBatchesInLane)));
}

// A threadgroup's work has a limit. Where rows are many, giving it fewer of them meets that limit
// with none of the scratch memory that segments need.
int lanes_within_work(const LaneLayout& layout, const DeviceLimits& limits) {
  const Loop& loop = layout.loop;
  if (loop.kept_size() / layout.rows < limits.busy_groups * limits.max_threads) return 0;
  const double thread_work =
      element_work(loop) * static_cast<double>(loop.reduced_size()) * layout.rows;
  const double lanes = std::ceil(thread_work * limits.max_threads / limits.max_group_work());
  return log2_ceil(static_cast<int64_t>(std::min<double>(lanes, limits.max_threads)));
}

// A single pass over such rows is left to tiles.
bool is_woven(const LaneLayout& layout) {
  const Loop& loop = layout.loop;
  if (layout.direction != Direction::AlongRows || loop.kept_rank == 0 ||
      (!layout.reused && std::ranges::none_of(loop.body.steps, &Step::is_shifted)))
    return false;
  return std::ranges::any_of(loop.loads, [&](const Operand& load) {
    const int64_t stride = std::abs(load.strides_bytes[loop.kept_rank - 1]);
    return streams(loop, load) && stride != 0 && stride <= kMinRunBytes &&
           loop.reduced_size() * item_bytes(load.type) > 2 * kMinRunBytes &&
           loop.rank() > loop.kept_rank + 1;
  });
}

LaneLayout choose_layout(const Loop& unordered, const DeviceLimits& limits,
                         bool stretches = false) {
  LaneLayout layout{
      .loop = unordered, .reused = schedule(unordered).walks() > 1, .is_stretched = stretches};
  find_runs(layout, limits);
  const Loop& loop = layout.loop;
  if (is_woven(layout)) layout.direction = Direction::Woven;
  layout.batch = loads_in_flight(layout);

  // Short rows cannot fill a batch, and a lone column is too narrow, so a thread takes several.
  const int64_t kept = loop.kept_size();
  const bool is_short = layout.runs <= int64_t{layout.batch} * kMaxShortBatches;
  const bool is_narrow =
      (layout.direction == Direction::AcrossRows || layout.direction == Direction::Both) &&
      !layout.reused &&
      (loop.body.first_scan() == nullptr || kept >= limits.busy_groups * kSimdWidth);
  if (!layout.rows_adjoin && kept >= int64_t{kSpreadRows} * kSimdWidth &&
      loop.size() >= kMaxNarrowItems && (is_short || is_narrow)) {
    layout.rows = std::clamp(layout.batch / 2, 1, kSpreadRows);
    layout.batch /= layout.rows;
  }

  const int thread_bits = log2_ceil(limits.max_threads);
  const int one_batch_bits = log2_ceil(ceil_div(layout.runs, layout.batch));
  // With few rows, the spare threads become lanes.
  const int spare_bits = thread_bits - log2_ceil(ceil_div(kept, layout.rows));
  int wanted_bits = log2_ceil(kMixedLanes);
  if (layout.direction == Direction::AcrossRows)
    wanted_bits = lanes_across_rows(layout, limits, one_batch_bits);
  if (layout.direction == Direction::None)
    wanted_bits = log2_ceil(ceil_div(limits.busy_groups * limits.max_threads, kept));
  if (layout.direction == Direction::Woven) {
    layout.lane_shift = log2_ceil(std::min<int64_t>(loop.extents[loop.kept_rank - 1], kSimdWidth));
    wanted_bits = thread_bits - layout.lane_shift;
  }
  if (layout.direction == Direction::AlongRows) wanted_bits = lanes_along_rows(layout, limits);
  layout.lane_bits =
      std::clamp(std::max({wanted_bits, spare_bits, lanes_within_work(layout, limits)}), 0,
                 std::min(one_batch_bits, thread_bits));
  layout.lane_shift = std::min(layout.lane_shift, thread_bits - layout.lane_bits);
  const int64_t runs_in_lane = ceil_div(layout.runs, int64_t{1} << layout.lane_bits);
  if (runs_in_lane <= layout.batch && loop.size() >= limits.min_items_for_own_kernel) {
    layout.one_batch = true;
    layout.batch = static_cast<int>(runs_in_lane);
  }
  layout.row_threads = limits.max_threads >> layout.lane_bits;
  layout.groups = ceil_div(kept, int64_t{layout.row_threads} * layout.rows);
  return layout;
}

// A row that passes share is held in registers if it can be. Else it is read as seldom as possible.
LaneLayout layout_for_passes(const Loop& loop, const DeviceLimits& limits) {
  LaneLayout usual = choose_layout(loop, limits);
  if (!usual.reused || usual.one_batch || loop.size() < limits.min_items_for_own_kernel)
    return usual;
  if (usual.direction == Direction::AcrossRows) {
    if (LaneLayout stretched = choose_layout(loop, limits, true); stretched.one_batch)
      return stretched;
  }
  const std::optional<Loop> shifted = with_shifted_sums(loop);
  return shifted ? choose_layout(*shifted, limits) : usual;
}

// Whether a load's order leaves the reduced axes after a short run, while a row has more lanes than
// that run feeds. The other lanes then use part of a sector each. A tile is up to four times as
// quick (benchmarks/sweep.py, H100 and H200).
bool scatters_lanes(const LaneLayout& layout, const Operand& load) {
  const Loop& loop = layout.loop;
  if (!streams(loop, load)) return false;
  const std::vector<int> order = axes_by_stride(load);
  const bool across = order[0] < loop.kept_rank;
  int64_t reduced = 1;
  for (const int axis : order) {
    if (std::abs(load.strides_bytes[axis]) >= (across ? kSectorBytes : kMinRunBytes)) break;
    if (axis >= loop.kept_rank) {
      reduced *= loop.extents[axis];
    } else if (reduced > 1) {
      return across ? reduced < int64_t{1} << layout.lane_bits
                    : log2_ceil(ceil_div(reduced, layout.run)) < layout.lane_bits;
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

// The first pass that needs each operand; 0 for those that have one item for each row.
std::vector<int> first_passes(const Loop& loop, const Schedule& when) {
  const Body& body = loop.body;
  std::vector<int> first(loop.operand_count(), when.walks());
  for (int pass = when.passes; pass > 0; --pass) {
    const std::vector<bool> needed = steps_of_pass(loop, when, pass);
    for (size_t i = 0; i < needed.size(); ++i) {
      if (needed[i] && body.steps[i].load()) first[*body.steps[i].load()] = pass;
    }
  }
  for (int i = 0; i < loop.operand_count(); ++i) {
    if (!loop.varies_within_row(loop.operand(i))) first[i] = 0;
  }
  return first;
}

}  // namespace

bool wants_tile_folds(const Loop& unordered, const DeviceLimits& limits) {
  if (const Schedule when = schedule(unordered);
      when.passes > 1 || when.store_pass > 0 || unordered.is_indexed())
    return false;
  const LaneLayout layout = choose_layout(unordered, limits);
  const Loop& loop = layout.loop;
  const auto moves_part_of_a_word = [&](const Operand& load) {
    return streams(loop, load) && item_bytes(load.type) * layout.run < kWordBytes;
  };
  if (loop.size() >= kMinItemsToRealign && !layout.rows_adjoin &&
      std::ranges::any_of(loop.loads, moves_part_of_a_word)) {
    return true;
  }
  if (std::ranges::any_of(loop.loads, std::bind_front(scatters_lanes, std::cref(layout))))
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
    std::vector<int>& others = agreed[layout.across[i] ? 0 : 1];
    const auto [own, theirs] = std::ranges::mismatch(first, others);
    if (own != first.end() && theirs != others.end()) return true;
    others = first;
  }
  return layout.direction == Direction::Both && (layout.run == 1 || !layout.rows_adjoin);
}

Launch plan_reduce(const Loop& unordered, const DeviceLimits& limits, int64_t segments) {
  const LaneLayout layout = layout_for_passes(unordered, limits);
  const Loop& loop = layout.loop;
  Launch launch(Skeleton::Reduce, loop, limits, segments);
  const Schedule when = schedule(loop);
  const std::vector<int> first = first_passes(loop, when);
  const int along_axis = loop.rank() > loop.kept_rank ? loop.rank() - 1 : -1;
  const int across_axis = loop.kept_rank - 1;
  for (int i = 0; i < loop.operand_count(); ++i) {
    const bool varies = loop.varies_within_row(loop.operand(i));
    const bool across = layout.rows_adjoin && (layout.run == 1 || layout.across[i] || !varies);
    Access access = across ? access_along(loop, i, across_axis, layout.rows)
                           : access_along(loop, i, along_axis, varies ? layout.run : 1);
    const bool segments_align = segments == 1 || varies || loop.kept_size() % layout.rows == 0 ||
                                i < std::ssize(loop.loads);
    if (access.ways > 1 || !segments_align) access = access_along(loop, i, -1, 1);
    access.runs_across = across;
    access.first_pass = first[i];
    launch.access[i] = access;
  }
  launch.find_twins();

  const int64_t quantum = int64_t{layout.batch} << layout.lane_bits;
  const int64_t even_segment = ceil_div(layout.runs, segments);
  const int64_t whole_batches = ceil_div(even_segment, quantum) * quantum;
  launch.set_grid({layout.groups, segments}, {limits.max_threads, 1});
  launch.rounds = whole_batches / quantum;
  args::ReduceArguments arguments{.common = launch.common(),
                                  .along_step = launch.strides(along_axis),
                                  .across_step = launch.strides(across_axis),
                                  .segment_step = launch.segment_steps(segments),
                                  .kept = launch.axes(0, loop.kept_rank),
                                  .reduced = launch.axes(loop.kept_rank, loop.rank(), layout.run),
                                  .rows = loop.kept_size(),
                                  .runs = layout.runs,
                                  .runs_in_segment = whole_batches,
                                  .lane_shift = layout.lane_shift,
                                  .lane_bits = layout.lane_bits,
                                  .row_threads = layout.row_threads};
  const Step* const scan = loop.body.first_scan();
  const bool is_reversed = scan != nullptr && scan->is_reversed();
  for (int i = 0; is_reversed && i < loop.operand_count(); ++i) {  // the last run comes first
    int64_t& stride = arguments.reduced[0].stride[i];
    arguments.common.origin[i] += stride * (layout.runs - 1);
    stride = -stride;
  }
  launch.set_arguments(std::move(arguments));
  const bool takes_runs_together = (scan != nullptr && layout.direction == Direction::AcrossRows) ||
                                   layout.direction == Direction::Woven;
  launch.threadgroup_bytes = limits.max_threads * layout.rows * carrier_bytes(loop);
  launch.sizes = {{"kRun", layout.run},
                  {"kRows", layout.rows},
                  {"kRowsAdjoin", layout.rows_adjoin ? 1 : 0},
                  {"kBatch", layout.batch},
                  {"kRunsTogether", takes_runs_together ? layout.batch : 1},
                  {"kIsReversed", is_reversed ? 1 : 0},
                  {"kOneBatch", layout.one_batch ? 1 : 0},
                  {"kPasses", when.passes},
                  {"kStorePass", when.store_pass},
                  {"kSimdWidth", kSimdWidth}};
  launch.detail = std::to_string(1 << layout.lane_bits) + " lanes for each of " +
                  std::to_string(loop.kept_size()) + " rows, runs of " +
                  std::to_string(layout.run) + " along and " +
                  std::to_string(layout.rows_adjoin ? layout.rows : 1) + " across";
  if (std::ranges::any_of(loop.body.steps, &Step::is_shifted)) launch.detail += ", sums shifted";
  return launch;
}

}  // namespace strided::gpu
