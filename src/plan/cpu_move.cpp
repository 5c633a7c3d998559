#include "plan/cpu_move.h"

#include <algorithm>
#include <cstdlib>
#include <numeric>
#include <span>

namespace strided::cpu {
namespace {

// These bound the time to plan, and the L1 that tables take. No benchmark is sensitive to them.
constexpr int64_t kLongLoop = 16;  // steps that hide the cost of entering a loop
constexpr int64_t kMaxTableEntries = 128;
constexpr int64_t kMaxTransposedRows = 512;
constexpr int64_t kMaxPatternBytes = 256;

using Axes = std::vector<MoveAxis>;

void advance(Offsets& offsets, const Offsets& stride, int64_t steps) {
  offsets.from += stride.from * steps;
  offsets.to += stride.to * steps;
}

void reverse(MoveAxis& axis, Offsets& start) {
  advance(start, axis.stride, axis.extent - 1);
  axis.stride = {-axis.stride.from, -axis.stride.to};
}

// Leaves the fewest axes, in the destination's order, each going up through the destination.
void normalize(Axes& axes, Offsets& start) {
  std::erase_if(axes, [](const MoveAxis& axis) { return axis.extent == 1; });
  for (MoveAxis& axis : axes) {
    if (axis.stride.to < 0) reverse(axis, start);
  }
  std::ranges::sort(axes, {}, [](const MoveAxis& axis) { return axis.stride.to; });
  for (auto i = std::ssize(axes) - 1; i > 0; --i) {
    MoveAxis& inner = axes[i - 1];
    if (axes[i].stride.from == inner.stride.from * inner.extent &&
        axes[i].stride.to == inner.stride.to * inner.extent) {
      inner.extent *= axes[i].extent;
      axes.erase(axes.begin() + i);
    }
  }
}

MoveAxis take(Axes& axes, Axes::iterator position) {
  if (position == axes.end()) return {};
  const MoveAxis axis = *position;
  axes.erase(position);
  return axis;
}

void sort_for_walking(Axes& axes, const MoveOptions& options) {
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

void extend(std::vector<int64_t>& table, int64_t extent, int64_t stride) {
  extend(table, extent, [stride](int64_t offset, int64_t step) { return offset + step * stride; });
}

void plan_units(Move& move, Axes axes, const MoveOptions& options) {
  sort_for_walking(axes, options);
  move.table.emplace_back();
  while (axes.size() > 1 && axes[0].extent < kLongLoop &&
         std::ssize(move.table) * axes[0].extent <= kMaxTableEntries) {
    const MoveAxis axis = take(axes, axes.begin());
    extend(move.table, axis.extent, [&](Offsets offsets, int64_t step) {
      advance(offsets, axis.stride, step);
      return offsets;
    });
  }
  move.inner = take(axes, axes.begin());
  move.outer = std::move(axes);
}

// Shares the axes out between a run of the source and a run of the destination.
bool plan_transpose(Move& move, Axes axes, const MoveOptions& options) {
  const int64_t unit = move.unit_bytes;
  Offsets start = move.start;
  std::vector<int64_t> to_rows{0};    // one for each unit of the source's run
  std::vector<int64_t> from_rows{0};  // one for each unit of the destination's run
  const auto lengthen = [&](bool source) {
    std::vector<int64_t>& rows = source ? to_rows : from_rows;
    const auto next = std::ranges::find(axes, std::ssize(rows) * unit, [&](const MoveAxis& axis) {
      return source ? std::abs(axis.stride.from) : axis.stride.to;
    });
    if (next == axes.end()) return false;
    if (std::ssize(rows) >= kLongLoop * 2 && std::ssize(rows) * next->extent > kMaxTransposedRows) {
      return false;
    }
    MoveAxis axis = take(axes, next);
    if (source && axis.stride.from < 0) reverse(axis, start);
    extend(rows, axis.extent, source ? axis.stride.to : axis.stride.from);
    return true;
  };
  const auto lengthen_shorter = [&] {
    const bool source = to_rows.size() < from_rows.size();
    return lengthen(source) || lengthen(!source);
  };
  while (lengthen_shorter()) {
  }
  if (std::min(std::ssize(to_rows), std::ssize(from_rows)) * unit < kLaneBytes) return false;
  sort_for_walking(axes, options);
  move.method = MoveMethod::Transpose;
  move.start = start;
  move.from_rows = std::move(from_rows);
  move.to_rows = std::move(to_rows);
  move.outer = std::move(axes);
  return true;
}

// Covers the sources of one lane with the fewest windows that end by `source_end`.
std::vector<Window> cover(std::span<const int64_t> sources, int64_t lane, int64_t source_end) {
  std::array<int64_t, kLaneBytes> sorted{};
  std::ranges::copy(sources.subspan(lane, kLaneBytes), sorted.begin());
  std::ranges::sort(sorted);
  std::vector<Window> windows;
  for (const int64_t lowest : sorted) {
    if (!windows.empty() && lowest < windows.back().offset.from + kLaneBytes) continue;
    Window window{.offset = {std::min(lowest, source_end - kLaneBytes), lane}};
    for (int64_t i = 0; i < kLaneBytes; ++i) {
      const int64_t pick = sources[lane + i] - window.offset.from;
      window.picks[i] = pick >= 0 && pick < kLaneBytes ? static_cast<uint8_t>(pick) : Window::kNone;
    }
    windows.push_back(window);
  }
  return windows;
}

// Gives `move` the windows for a run of the destination whose bytes come from `sources`.
bool plan_windows(Move& move, const std::vector<int64_t>& sources) {
  const auto [lowest, highest] = std::ranges::minmax(sources);
  if (std::ssize(sources) < kLaneBytes || highest + 1 - lowest < kLaneBytes) return false;
  std::vector<std::vector<Window>> lanes;
  size_t most = 0;
  for (int64_t lane = 0; lane < std::ssize(sources); lane += kLaneBytes) {
    lanes.push_back(cover(sources, std::min(lane, std::ssize(sources) - kLaneBytes), highest + 1));
    most = std::max(most, lanes.back().size());
  }
  // Copying units takes one access for each, or two if their size is no power of two.
  const int64_t accesses = kLaneBytes % move.unit_bytes == 0 ? 1 : 2;
  if (static_cast<int64_t>(most) * move.unit_bytes > kLaneBytes * accesses) return false;
  for (std::vector<Window>& windows : lanes) {
    windows.resize(most, windows[0]);
    move.windows.insert(move.windows.end(), windows.begin(), windows.end());
  }
  move.windows_per_lane = static_cast<int>(most);
  return true;
}

// Finds a short run of the destination that repeats through the box. Its last axis may be a part
// of a longer one; a second move then covers the remainder, overlapping the first.
std::vector<Move> plan_shuffles(Move move, Axes axes, const MoveOptions& options) {
  std::vector<int64_t> sources(move.unit_bytes);
  std::iota(sources.begin(), sources.end(), 0);
  const auto source_bytes = [&] {
    const auto [lowest, highest] = std::ranges::minmax(sources);
    return highest + 1 - lowest;
  };
  MoveAxis split;
  int64_t part = 1;
  while (!axes.empty() && axes[0].stride.to == std::ssize(sources) && part == split.extent &&
         (std::ssize(sources) % kLaneBytes != 0 || source_bytes() < kLaneBytes)) {
    const int64_t bytes = std::ssize(sources);
    int64_t steps = kLaneBytes / std::gcd(kLaneBytes, bytes);
    const int64_t reach = std::abs(axes[0].stride.from);
    while (steps < axes[0].extent && source_bytes() + reach * (steps - 1) < kLaneBytes) steps *= 2;
    if (axes[0].extent < 2 * steps) steps = axes[0].extent;
    if (bytes * steps > kMaxPatternBytes) break;
    split = take(axes, axes.begin());
    part = steps;
    extend(sources, part, split.stride.from);
  }
  if (!plan_windows(move, sources)) return {};
  move.method = MoveMethod::Shuffle;

  const auto repeat = [&](Move repeated, Axes over) {
    sort_for_walking(over, options);
    const auto length = [](const MoveAxis& axis) { return std::min(axis.extent, kLongLoop); };
    repeated.inner = take(over, std::ranges::max_element(over, {}, length));
    // Pieces that are interleaved in memory go together, so that it is walked once.
    const auto step = [&](const MoveAxis& axis) {
      return std::abs(options.follows_source ? axis.stride.from : axis.stride.to);
    };
    while (!over.empty() && step(over[0]) < step(repeated.inner) &&
           std::ssize(repeated.windows) * over[0].extent <= kMaxTableEntries) {
      const MoveAxis axis = take(over, over.begin());
      extend(repeated.windows, axis.extent, [&](Window window, int64_t steps) {
        advance(window.offset, axis.stride, steps);
        return window;
      });
    }
    repeated.outer = std::move(over);
    return repeated;
  };
  std::vector<Move> moves(1);
  if (split.extent % part != 0) {
    moves.push_back(repeat(move, axes));
    advance(moves.back().start, split.stride, split.extent - part);
  }
  axes.insert(axes.begin(),
              {split.extent / part, {split.stride.from * part, split.stride.to * part}});
  moves[0] = repeat(std::move(move), std::move(axes));
  return moves;
}

std::vector<Move> only(Move&& move) {
  std::vector<Move> moves;
  moves.push_back(std::move(move));
  return moves;
}

}  // namespace

std::vector<Move> plan_copy(Axes axes, const MoveOptions& options) {
  const int64_t item = options.item_bytes;
  Move move{.item_bytes = item, .unit_bytes = item};
  normalize(axes, move.start);
  if (!axes.empty() && axes[0].stride.to == item) {
    const bool fills = axes[0].stride.from == 0 && axes[0].extent * item >= kLaneBytes;
    if (fills) move.method = MoveMethod::Fill;
    if (fills || axes[0].stride.from == item) move.unit_bytes *= take(axes, axes.begin()).extent;
  }
  if (move.unit_bytes < kLaneBytes && !axes.empty()) {
    if (kLaneBytes % move.unit_bytes == 0 && plan_transpose(move, axes, options)) {
      return only(std::move(move));
    }
    if (options.may_shuffle) {
      if (auto moves = plan_shuffles(move, axes, options); !moves.empty()) return moves;
    }
  }
  plan_units(move, std::move(axes), options);
  return only(std::move(move));
}

std::vector<Move> plan_count(Axes axes) {
  Move move{.method = MoveMethod::Count, .item_bytes = sizeof(uint32_t)};
  normalize(axes, move.start);
  move.inner = take(axes, axes.begin());
  move.outer = std::move(axes);
  return only(std::move(move));
}

}  // namespace strided::cpu
