#include "gpu/plan/tile_lines.h"

#include <algorithm>
#include <array>
#include <limits>

#include "gpu/plan/launch.h"

namespace strided::gpu {
namespace {

// Costs, where a step in a batch takes 4 (benchmarks/sweep.py, H100; none is measured on Metal).
constexpr int64_t kStepCost = 4;
constexpr int64_t kSingleStepCost = 7;
constexpr int64_t kLineCost = 24;
constexpr int64_t kBankConflictCost = 2;
constexpr int64_t kSectorCost = 1;
constexpr int64_t kCacheLineCost = 4;
constexpr int64_t kFirstRunCost = 30;
constexpr int64_t kNextRunCost = 15;
constexpr int64_t kCacheLineBytes = 128;

int64_t line_cost(int64_t steps, int batch, int64_t stall = 0) {
  return kLineCost + steps / batch * batch * kStepCost + steps % batch * kSingleStepCost +
         steps * stall;
}

using LaneOffsets = std::array<int64_t, kSimdWidth>;

// Calls `visit` with each piece of `bytes` that the offsets fall in.
template <typename Visit>
void each_piece(const LaneOffsets& sorted, int64_t bytes, Visit visit) {
  for (size_t lane = 0; lane < sorted.size(); ++lane) {
    if (lane == 0 || sorted[lane] / bytes != sorted[lane - 1] / bytes) visit(sorted[lane] / bytes);
  }
}

// What the first SIMD group's accesses cost in one step, beyond the instructions.
int64_t stall_cost(const Lines& lines, const Dims& tile, const std::vector<Column>& columns) {
  int64_t cost = 0;
  for (const Column& column : columns) {
    LaneOffsets offsets{};
    int filled = 1;
    for (const int axis : lines.starts) {
      const int64_t length = axis == lines.axis ? lines.parts : tile[axis];
      const int period = filled;
      for (; filled < std::min<int64_t>(kSimdWidth, period * length); ++filled) {
        offsets[filled] = offsets[filled - period] + std::abs(column.strides_bytes[axis]);
      }
    }
    std::ranges::sort(offsets);
    if (column.staged) {
      std::array<int, kSimdWidth> banks{};
      each_piece(offsets, kWordBytes, [&](int64_t word) { ++banks[word % kSimdWidth]; });
      cost += (std::ranges::max(banks) - 1) * kBankConflictCost;
    } else {
      each_piece(offsets, kSectorBytes, [&](int64_t) { cost += kSectorCost; });
      each_piece(offsets, kCacheLineBytes, [&](int64_t) { cost += kCacheLineCost; });
    }
  }
  return cost;
}

// Idle threads leave their turns to other threadgroups, but hold this one's memory.
int64_t turns_for(int64_t lines, int threads) {
  return ceil_div(lines, kSimdWidth) * kSimdWidth + ceil_div(lines, threads) * threads;
}

// The cheapest number of threads to share an axis of runs, beside `others` places.
int64_t parts_for(int64_t length, int64_t others, int threads) {
  std::pair best{std::numeric_limits<int64_t>::max(), length};
  for (int64_t steps = 1; steps <= length; ++steps) {
    const int64_t parts = ceil_div(length, steps);
    const int64_t cost =
        turns_for(others * parts, threads) * (kFirstRunCost + steps * kNextRunCost);
    best = std::min(best, {cost, parts});
    if (others * parts <= threads) break;
  }
  return best.second;
}

}  // namespace

std::array<int64_t, 2> deal_runs(const Staging& staging, const Dims& tile, int threads) {
  if (staging.outer.empty()) return {1, 1};
  const int last = staging.outer.back();
  const int64_t others = volume(tile, staging.outer) / tile[last];
  return {parts_for(tile[last], others * staging.chunks[0], threads),
          parts_for(tile[last], others * staging.end_items, threads)};
}

Lines map_lines(const Dims& tile, const Order& all_axes, const std::vector<Column>& columns,
                int batch, int threads) {
  const Order order = without_flat_axes(all_axes, tile);
  const int64_t items = volume(tile);
  const auto cost_of = [&](const Lines& lines, int64_t stall) {
    const int64_t count = items / tile[lines.axis] * lines.parts;
    return turns_for(count, threads) *
           line_cost(ceil_div(tile[lines.axis], lines.parts), batch, stall);
  };
  std::vector<std::pair<int64_t, Lines>> choices;
  for (const int axis : order) {
    for (int64_t parts = 1; parts <= std::min<int64_t>(tile[axis], threads); parts *= 2) {
      Lines lines{axis, parts, order};
      if (parts == 1) std::erase(lines.starts, axis);
      choices.emplace_back(cost_of(lines, 0), std::move(lines));
    }
  }
  std::ranges::stable_sort(choices, {}, &std::pair<int64_t, Lines>::first);

  Lines best;
  int64_t least = std::numeric_limits<int64_t>::max();
  for (auto& [bound, lines] : choices) {
    if (bound >= least) break;
    // Neighbouring threads follow the store, or first any one other axis.
    const size_t turns = columns.back().staged ? lines.starts.size() : 1;
    const Order natural = lines.starts;
    for (size_t first = 0; first < std::max<size_t>(turns, 1); ++first) {
      lines.starts = natural;
      const auto chosen = lines.starts.begin() + static_cast<ptrdiff_t>(first);
      if (first > 0) std::rotate(lines.starts.begin(), chosen, chosen + 1);
      const int64_t cost = cost_of(lines, stall_cost(lines, tile, columns));
      if (cost >= least) continue;
      least = cost;
      best = lines;
    }
  }
  return best;
}

Lines fold_lines(const Dims& tile, const Order& reduced, int64_t rows, int batch, int threads) {
  const Order order = without_flat_axes(reduced, tile);
  if (order.empty()) return {};
  const int axis = std::ranges::max(order, {}, [&](int each) { return tile[each]; });
  const int64_t others = volume(tile, order) / tile[axis];

  const int64_t lanes = std::clamp<int64_t>(threads / rows, 1, others * tile[axis]);
  const int64_t parts = std::ranges::min(
      {std::max<int64_t>(lanes / others, 1), ceil_div(lanes, others)}, {}, [&](int64_t each) {
        return ceil_div(others * each, lanes) * line_cost(ceil_div(tile[axis], each), batch);
      });
  Lines lines{axis, parts, order, std::min(lanes, others * parts)};
  if (parts == 1) std::erase(lines.starts, axis);
  return lines;
}

}  // namespace strided::gpu
