#include "cpu/plan/shuffle.h"

#include <numeric>
#include <span>
#include <utility>

namespace strided::cpu {
namespace {

// It bounds the time to plan, and the L1 that picks take.
constexpr int64_t kMaxPatternBytes = 320;
// These were set with the sweep benchmark, on a Zen 5.
constexpr double kLaneWindowCycles = 0.9;
constexpr double kLineWindowCycles = 1.7;
constexpr double kShuffledStoreCycles = 1.3;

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

}  // namespace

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

}  // namespace strided::cpu
