// What the planners of moves share.
#pragma once

#include <algorithm>
#include <cstdlib>
#include <vector>

#include "cpu/plan/move.h"
#include "ir/program.h"

namespace strided::cpu {

// These bound the time to plan, and the L1 that tables take. No benchmark is sensitive to them.
inline constexpr int64_t kLongLoop = 16;  // steps that hide the cost of entering a loop
inline constexpr int64_t kMaxTableEntries = 128;
// Of a store that spans two lines (Zen 5).
inline constexpr double kSplitStoreCycles = 4;

using Axes = std::vector<MoveAxis>;

// One way to copy a box.
struct Choice {
  std::vector<Move> moves;
  double cost;  // cycles for each byte
};

inline void advance(Offsets& offsets, const Offsets& stride, int64_t steps) {
  offsets.from += stride.from * steps;
  offsets.to += stride.to * steps;
}

inline MoveAxis take(Axes& axes, Axes::iterator position) {
  if (position == axes.end()) return {};
  const MoveAxis axis = *position;
  axes.erase(position);
  return axis;
}

inline void sort_for_walking(Axes& axes, const MoveOptions& options) {
  if (!options.follows_source) return;
  std::ranges::sort(axes, {}, [](const MoveAxis& axis) {
    return std::abs(axis.stride.from == 0 ? axis.stride.to : axis.stride.from);
  });
}

// Makes `axis` the outermost axis of a table.
template <typename Entry, typename Shift>
void extend(std::vector<Entry>& table, int64_t extent, Shift shifted) {
  const auto size = std::ssize(table);
  table.resize(size * extent);
  for (int64_t step = 1; step < extent; ++step) {
    for (int64_t i = 0; i < size; ++i) table[step * size + i] = shifted(table[i], step);
  }
}

inline void extend(std::vector<int64_t>& table, int64_t extent, int64_t stride) {
  extend(table, extent, [stride](int64_t offset, int64_t step) { return offset + step * stride; });
}

// The work on `size` things, in whole pieces, over its size.
inline double waste(int64_t size, int64_t piece) {
  return static_cast<double>(ceil_div(size, piece) * piece) / static_cast<double>(size);
}

}  // namespace strided::cpu
