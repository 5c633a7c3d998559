#include "cpu/plan/move.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstdlib>
#include <optional>

#include "cpu/plan/shuffle.h"

namespace strided::cpu {
namespace {

// It bounds the time to plan, and the L1 that a table takes.
constexpr int64_t kMaxTransposedRows = 512;
// Lines this far apart fall in one or two sets of L1.
constexpr int64_t kSetAliasBytes = 2048;

// Costs were set with the sweep benchmark, on a Zen 5.
constexpr double kUnitCycles = 1.6;
// For each lane of a transpose whose destination rows fill one, two or four lanes.
constexpr std::array kTransposedLaneCycles{3.0, 2.0, 1.4};
// A factor, for rows shorter than a lane that are read without a mask (sweep benchmark, Zen 3).
constexpr double kOverreadCost = 1.5;
constexpr int64_t kMinOverreadRows = 64;  // the last few of them are read slowly
// Nothing else is worth planning once a choice costs so little.
constexpr double kLowCost = 0.11;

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
