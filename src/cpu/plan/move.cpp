#include "cpu/plan/move.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstdlib>
#include <numeric>
#include <optional>
#include <span>
#include <utility>

#include "ir/program.h"

namespace strided::cpu {
namespace {

// These bound the time to plan, and the L1 that tables take. No benchmark is sensitive to the
// first two.
constexpr int64_t kLongLoop = 16;  // steps that hide the cost of entering a loop
constexpr int64_t kMaxTableEntries = 128;
constexpr int64_t kMaxPatternBytes = 320;
constexpr int64_t kMaxTransposedRows = 512;
// Lines this far apart fall in one or two sets of L1.
constexpr int64_t kSetAliasBytes = 2048;

// Costs were set with the sweep benchmark, on a Zen 5.
constexpr double kUnitCycles = 1.6;
constexpr double kSplitStoreCycles = 4;  // of a store that spans two lines
constexpr double kLaneWindowCycles = 0.9;
constexpr double kLineWindowCycles = 1.7;
constexpr double kShuffledStoreCycles = 1.3;
// For each lane of a transpose whose destination rows fill one, two or four lanes.
constexpr std::array kTransposedLaneCycles{3.0, 2.0, 1.4};
// A factor, for rows shorter than a lane that are read without a mask (sweep benchmark, Zen 3).
constexpr double kOverreadCost = 1.5;
constexpr int64_t kMinOverreadRows = 64;  // the last few of them are read slowly
// Nothing else is worth planning once a choice costs so little.
constexpr double kLowCost = 0.11;

using Axes = std::vector<MoveAxis>;

// One way to copy a box.
struct Choice {
  std::vector<Move> moves;
  double cost;  // cycles for each byte
};

void advance(Offsets& offsets, const Offsets& stride, int64_t steps) {
  offsets.from += stride.from * steps;
  offsets.to += stride.to * steps;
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

// The work on `size` things, in whole pieces, over its size.
double waste(int64_t size, int64_t piece) {
  return static_cast<double>(ceil_div(size, piece) * piece) / static_cast<double>(size);
}

std::vector<Move> only(Move&& move) {
  std::vector<Move> moves;
  moves.push_back(std::move(move));
  return moves;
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

double cost_of_units(int64_t unit_bytes, const MoveOptions& options) {
  const bool is_one_piece = options.can_mask || kLaneBytes % unit_bytes == 0;
  const double cycles =
      unit_bytes <= kLaneBytes
          ? kUnitCycles * (is_one_piece ? 1 : 2)
          : kSplitStoreCycles * (0.5 + static_cast<double>(unit_bytes) / kLineBytes / 2);
  return cycles / static_cast<double>(unit_bytes);
}

std::vector<Move> plan_units(Move move, Axes axes, const MoveOptions& options) {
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
  move.cycles = cost_of_units(move.unit_bytes, options) *
                static_cast<double>(move.unit_bytes * std::ssize(move.table) * move.inner.extent);
  return only(std::move(move));
}

// Shares the axes out between a run of the source and a run of the destination.
std::optional<Choice> plan_transpose(Move move, Axes axes, const MoveOptions& options) {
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
  const int64_t source_bytes = std::ssize(to_rows) * unit;
  const int64_t destination_bytes = std::ssize(from_rows) * unit;
  if (source_bytes < 2 * unit || destination_bytes < (options.can_mask ? 2 * unit : kLaneBytes))
    return {};
  const bool overreads = !options.can_mask && source_bytes < kLaneBytes;
  const bool shuffle_is_quicker =
      std::ssize(to_rows) <= Move::kMaxHeldWindows || std::ssize(from_rows) < kMinOverreadRows;
  if (overreads && shuffle_is_quicker) return {};
  const auto filled = static_cast<uint64_t>(std::clamp(destination_bytes, kLaneBytes, kLineBytes));
  move.vector_bytes =
      static_cast<int64_t>(options.can_mask ? std::bit_ceil(filled) : std::bit_floor(filled));
  const double cost = kTransposedLaneCycles[move.vector_bytes / kLaneBytes / 2] / kLaneBytes *
                      waste(source_bytes, kLaneBytes) *
                      waste(destination_bytes, move.vector_bytes) * (overreads ? kOverreadCost : 1);
  move.cycles = cost * static_cast<double>(source_bytes * std::ssize(from_rows));
  move.height = std::ssize(from_rows);
  move.from_end = std::ranges::max(from_rows) + source_bytes;
  const int64_t rows_of_vector = move.vector_bytes / unit;
  from_rows.resize(ceil_div(move.height, rows_of_vector) * rows_of_vector, from_rows.back());
  sort_for_walking(axes, options);
  move.method = MoveMethod::Transpose;
  move.start = start;
  move.rows_share_sets =
      from_rows[1] % kSetAliasBytes == 0 &&
      std::ranges::all_of(from_rows, [](int64_t row) { return row % kLineBytes == 0; });
  move.from_rows = std::move(from_rows);
  move.to_rows = std::move(to_rows);
  move.outer = std::move(axes);
  return Choice{only(std::move(move)), cost};
}

// How a short run of the destination, which repeats through the box, lies in vectors.
struct Fit {
  int64_t vector_bytes;
  bool fills_vectors;  // else it is as much as one vector holds
};

// A short run of the destination that repeats through a box. Its last axis may be a part of a
// longer one.
struct Pattern {
  std::vector<int64_t> sources;  // of each byte
  MoveAxis split;
  int64_t part = 1;

  [[nodiscard]] int64_t bytes() const { return std::ssize(sources); }
  [[nodiscard]] int64_t source_bytes() const {
    const auto [lowest, highest] = std::ranges::minmax(sources);
    return highest + 1 - lowest;
  }
};

int64_t steps_to_add(const Pattern& pattern, const MoveAxis& axis, Fit fit) {
  const int64_t bytes = pattern.bytes();
  if (!fit.fills_vectors) return std::min(axis.extent, fit.vector_bytes / bytes);
  if (bytes % fit.vector_bytes == 0 && pattern.source_bytes() >= kLaneBytes) return 1;
  int64_t steps = fit.vector_bytes / std::gcd(fit.vector_bytes, bytes);
  const int64_t reach = std::abs(axis.stride.from);
  while (steps < axis.extent && pattern.source_bytes() + reach * (steps - 1) < kLaneBytes)
    steps *= 2;
  if (axis.extent < 2 * steps) steps = axis.extent;
  return bytes * steps > kMaxPatternBytes ? 1 : steps;
}

Pattern take_pattern(Axes& axes, int64_t unit_bytes, Fit fit) {
  Pattern pattern{std::vector<int64_t>(unit_bytes)};
  std::iota(pattern.sources.begin(), pattern.sources.end(), 0);
  while (!axes.empty() && axes[0].stride.to == pattern.bytes() &&
         pattern.part == pattern.split.extent) {
    const int64_t steps = steps_to_add(pattern, axes[0], fit);
    if (steps == 1) break;
    pattern.split = take(axes, axes.begin());
    pattern.part = steps;
    extend(pattern.sources, steps, pattern.split.stride.from);
  }
  return pattern;
}

// The starts of the fewest windows of `bytes` that cover `sources`, and end by `end`.
std::vector<int64_t> cover(std::span<const int64_t> sources, int64_t bytes, int64_t end) {
  std::vector<int64_t> sorted(sources.begin(), sources.end());
  std::ranges::sort(sorted);
  std::vector<int64_t> starts;
  for (const int64_t lowest : sorted) {
    if (starts.empty() || lowest >= starts.back() + bytes)
      starts.push_back(std::min(lowest, end - bytes));
  }
  return starts;
}

// Adds a window, for a vector whose bytes come from `sources`.
void add_window(Move& move, Offsets offset, std::span<const int64_t> sources) {
  move.windows.push_back({offset, std::ssize(move.picks)});
  for (int64_t i = 0; i < move.vector_bytes; ++i) {
    const int64_t pick = i < std::ssize(sources) ? sources[i] - offset.from : -1;
    const bool takes = pick >= 0 && pick < move.read_bytes;
    const int64_t of_line = takes ? Window::kTaken + pick : 0;
    const int64_t of_lane = takes ? pick : Window::kNone;
    move.picks.push_back(static_cast<uint8_t>(move.vector_bytes == kLineBytes ? of_line : of_lane));
  }
}

// A few lines that are interleaved, or taken apart, can all be built from the same windows.
void share_windows(Move& move) {
  const int count = move.windows_per_vector;
  if (move.written_bytes != kLineBytes || move.read_bytes != kLineBytes ||
      count > Move::kMaxHeldWindows || count == 1 ||
      std::ssize(move.windows) != int64_t{count} * count) {
    return;
  }
  std::vector<int64_t> sources(count * kLineBytes);
  for (int at = 0; at < count * count; ++at) {
    const Window& window = move.windows[at];
    for (int64_t i = 0; i < kLineBytes; ++i) {
      const int64_t pick = move.picks[window.picks + i] - Window::kTaken;
      if (pick >= 0) sources[at / count * kLineBytes + i] = window.offset.from + pick;
    }
  }
  const std::vector<int64_t> starts = cover(sources, kLineBytes, std::ranges::max(sources) + 1);
  if (std::ssize(starts) != count) return;
  const std::vector<Window> apart = std::exchange(move.windows, {});
  move.picks.clear();
  for (int at = 0; at < count * count; ++at) {
    add_window(move, {starts[at % count], apart[at].offset.to},
               std::span(sources).subspan(at / count * kLineBytes, kLineBytes));
  }
  move.shares_windows = true;
  move.cycles /= 2;
}

// Gives `move` the windows of a pattern, and returns the cycles that they take.
double plan_windows(Move& move, const Pattern& pattern) {
  move.read_bytes = std::min(move.vector_bytes, pattern.source_bytes());
  move.written_bytes = std::min(move.vector_bytes, pattern.bytes());
  const int64_t end = std::ranges::max(pattern.sources) + 1;
  const auto start_of = [&](size_t vector) {
    return std::min(static_cast<int64_t>(vector) * move.vector_bytes,
                    pattern.bytes() - move.written_bytes);
  };
  const auto sources_of = [&](size_t vector) {
    return std::span(pattern.sources).subspan(start_of(vector), move.written_bytes);
  };
  std::vector<std::vector<int64_t>> vectors(ceil_div(pattern.bytes(), move.vector_bytes));
  size_t most = 0;
  for (size_t i = 0; i < vectors.size(); ++i) {
    vectors[i] = cover(sources_of(i), move.read_bytes, end);
    most = std::max(most, vectors[i].size());
  }
  for (size_t i = 0; i < vectors.size(); ++i) {
    vectors[i].resize(most, vectors[i][0]);
    for (const int64_t start : vectors[i]) add_window(move, {start, start_of(i)}, sources_of(i));
  }
  move.windows_per_vector = static_cast<int>(most);
  const double window = move.vector_bytes == kLineBytes ? kLineWindowCycles : kLaneWindowCycles;
  const bool splits_lines = move.vector_bytes == kLineBytes && pattern.bytes() % kLineBytes != 0;
  return (window * move.windows_per_vector +
          (splits_lines ? kSplitStoreCycles : kShuffledStoreCycles)) *
         static_cast<double>(vectors.size());
}

// `move` has its unit and its start, and `axes` are the rest, in the destination's order.
// If a pattern does not divide its last axis, a second move covers the remainder, overlapping the
// first.
std::optional<Choice> plan_shuffles(Move move, Axes axes, const MoveOptions& options, Fit fit) {
  const Pattern pattern = take_pattern(axes, move.unit_bytes, fit);
  // Only a line can be read or written in part.
  if (fit.vector_bytes == kLaneBytes &&
      std::min(pattern.bytes(), pattern.source_bytes()) < kLaneBytes)
    return {};
  move.method = MoveMethod::Shuffle;
  move.vector_bytes = fit.vector_bytes;
  const auto& [sources, split, part] = pattern;
  const double pattern_cycles = plan_windows(move, pattern);
  const auto pattern_windows = std::ssize(move.windows);
  const double cost =
      pattern_cycles / static_cast<double>(pattern.bytes()) * waste(split.extent, part);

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
    repeated.cycles = pattern_cycles *
                      static_cast<double>(repeated.inner.extent * std::ssize(repeated.windows)) /
                      static_cast<double>(pattern_windows);
    share_windows(repeated);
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
  return Choice{std::move(moves), cost};
}

}  // namespace

bool Move::shuffles_whole_lines() const {
  if (method != MoveMethod::Shuffle || written_bytes != kLineBytes) return false;
  int64_t edges = start.to | inner.stride.to;
  for (const Window& window : windows) edges |= window.offset.to;
  for (const MoveAxis& axis : outer) edges |= axis.stride.to;
  return edges % kLineBytes == 0;
}

std::vector<Move> plan_copy(Axes axes, const MoveOptions& options) {
  const int64_t item = options.item_bytes;
  Move move{.item_bytes = item, .unit_bytes = item};
  normalize(axes, move.start);
  if (!axes.empty() && axes[0].stride.to == item) {
    const bool fills = axes[0].stride.from == 0 && axes[0].extent * item >= kLaneBytes;
    if (fills) move.method = MoveMethod::Fill;
    if (fills || axes[0].stride.from == item) move.unit_bytes *= take(axes, axes.begin()).extent;
  }
  if (move.unit_bytes >= kLaneBytes || axes.empty())
    return plan_units(std::move(move), std::move(axes), options);

  Choice best{.cost = cost_of_units(move.unit_bytes, options)};
  const auto consider = [&](std::optional<Choice> choice) {
    if (choice && choice->cost <= best.cost) best = *std::move(choice);
  };
  if (kLaneBytes % move.unit_bytes == 0) consider(plan_transpose(move, axes, options));
  for (const Fit fit : {Fit{kLineBytes, true}, Fit{kLineBytes, false}, Fit{kLaneBytes, true}}) {
    if (fit.vector_bytes <= options.shuffle_bytes && best.cost > kLowCost)
      consider(plan_shuffles(move, axes, options, fit));
  }
  return best.moves.empty() ? plan_units(std::move(move), std::move(axes), options)
                            : std::move(best.moves);
}

std::vector<Move> plan_count(Axes axes) {
  Move move{.method = MoveMethod::Count, .item_bytes = sizeof(uint32_t)};
  normalize(axes, move.start);
  move.inner = take(axes, axes.begin());
  move.outer = std::move(axes);
  return only(std::move(move));
}

}  // namespace strided::cpu
