// Concatenations, pads and slice updates: as pieces of the loop, or as wrapped and masked loads.
#include <algorithm>

#include "ir/part_builder.h"

namespace strided {
namespace {

// A masked loop computes every piece for every item.
constexpr size_t kMaxMaskedPieces = 4;
constexpr int kMaxComparedDepth = 4;

// A trace gives each user its own copy of a view.
bool is_same_value(const std::vector<Node>& nodes, int a, int b, int depth = 0) {
  const Node& one = nodes[a];
  const Node& other = nodes[b];
  const auto is_same = [&](int x, int y) { return is_same_value(nodes, x, y, depth + 1); };
  return a == b || (depth < kMaxComparedDepth && one.kind == other.kind && one.op == other.op &&
                    one.dtype == other.dtype && std::ranges::equal(one.shape, other.shape) &&
                    std::ranges::equal(one.params, other.params) &&
                    std::ranges::equal(one.args, other.args, is_same));
}

bool has_unit_steps(const Node& node) {
  return node.kind == NodeKind::Pad ||
         std::ranges::count(node.params.last(node.rank()), 1) == node.rank();
}

// The end of an array, and then its start.
bool is_roll(const std::vector<Node>& nodes, const Node& node) {
  if (node.args.size() != 2) return false;
  const Node& end = nodes[node.args[0]];
  const Node& start = nodes[node.args[1]];
  const int axis = node.params[0];
  return end.kind == NodeKind::Slice && start.kind == NodeKind::Slice && has_unit_steps(end) &&
         has_unit_steps(start) && is_same_value(nodes, end.args[0], start.args[0]) &&
         std::ranges::equal(nodes[end.args[0]].shape, node.shape) && start.params[axis] == 0 &&
         end.params[axis] == start.shape[axis];
}

}  // namespace

std::optional<int> PartBuilder::enter(Place& place, int axis, int64_t first, int64_t count) {
  const Range outer = navigator.range_of(place, axis);
  const Range range{outer.lowest - first, outer.highest - first};
  if (range.highest < 0 || range.lowest >= count || count == 0) return std::nullopt;
  if (range.lowest >= 0 && range.highest < count) {
    place.start[axis] -= first;
    return IndexMath::kAlways;
  }
  const int coordinate = indices_.plus(indices_.coordinate(place, axis), -first);
  indices_.set_axis(place, axis, indices_.clamped(coordinate, range, count), count);
  return indices_.is_below(coordinate, range, count);
}

PartBuilder::Value PartBuilder::concatenation(int number, Place place) {
  const Node& node = nodes_[number];
  const int axis = node.params[0];
  const Dims& starts = facts_.piece_starts.at(number);
  const Range range = navigator.range_of(place, axis);
  const bool crosses = *std::ranges::upper_bound(starts, range.lowest) <= range.highest;
  if (crosses && facts_.edges == Edges::Masked && node.args.size() <= kMaxMaskedPieces) {
    has_masks = true;
    return is_roll(nodes_, node) ? roll(number, place) : masked_concatenation(number, place);
  }
  const auto passed = navigator.locate(place, axis, starts);
  if (!passed) return stop(Obstacle::Pieces, number);
  place.start[axis] -= starts[*passed - 1];
  return value_at(node.args[*passed - 1], place);
}

PartBuilder::Value PartBuilder::roll(int number, Place place) {
  const Node& node = nodes_[number];
  const Node& end = nodes_[node.args[0]];
  const int axis = node.params[0];
  const int coordinate = indices_.coordinate(place, axis);
  const int is_first = part.body.add_map(Op::Less, coordinate, indices_.constant(end.shape[axis]));
  const int shift = part.body.add_map(Op::Select, is_first, indices_.constant(end.params[axis]),
                                      indices_.constant(-end.shape[axis]));
  indices_.set_axis(place, axis, part.body.add_map(Op::Add, coordinate, shift), node.shape[axis]);
  return value_at(end.args[0], place);
}

PartBuilder::Value PartBuilder::masked_concatenation(int number, const Place& place) {
  const Node& node = nodes_[number];
  const int axis = node.params[0];
  Value result;
  for (size_t i = 0; i < node.args.size(); ++i) {
    Place inner = place;
    const auto inside =
        enter(inner, axis, facts_.piece_starts.at(number)[i], nodes_[node.args[i]].shape[axis]);
    if (!inside) continue;
    const Value piece = value_at(node.args[i], inner);
    if (!piece) return piece;
    result = result ? arithmetic_.choose(*inside, *piece, *result, node.dtype) : piece;
  }
  return result;
}

// One operand laid over a slice of the other, which for a pad is a scalar.
PartBuilder::Value PartBuilder::overlay(int number, Place place) {
  const Node& node = nodes_[number];
  const bool pads = node.kind == NodeKind::Pad;
  const int top = node.args[pads ? 0 : 1];
  const int bottom = node.args[pads ? 1 : 0];
  const Place under =
      pads ? Place{Dims(nodes_[bottom].rank()), std::vector<Place::Move>(place.moves.size())}
           : place;
  std::optional<int> inside = IndexMath::kAlways;
  if (facts_.edges == Edges::Masked && has_unit_steps(node)) {
    for (int axis = 0; inside && axis < node.rank(); ++axis) {
      const auto along = enter(place, axis, node.params[axis], nodes_[top].shape[axis]);
      inside = along ? std::optional(indices_.both(*inside, *along)) : along;
    }
    has_masks = has_masks || (inside && inside != IndexMath::kAlways);
  } else {
    const std::vector<int32_t> ones(node.rank(), 1);
    const auto is_inside =
        navigator.enter_slice(place, node.params.first(node.rank()),
                              pads ? ones : node.params.last(node.rank()), nodes_[top].shape);
    if (!is_inside) return stop(Obstacle::Pieces, number);
    if (!*is_inside) inside.reset();
  }
  if (!inside) return value_at(bottom, under);
  const Value update = value_at(top, place);
  if (!update || (inside == IndexMath::kAlways && node.op == kAssign)) return update;
  const Value old = value_at(bottom, under);
  return old ? updated(node, *inside, *update, *old) : old;
}

}  // namespace strided
