// Ranges, gathers and scatters.
#include <bit>
#include <limits>
#include <utility>

#include "ir/part_builder.h"
#include "ir/scatter_forms.h"

namespace strided {
namespace {

constexpr Range kAnyIndex{std::numeric_limits<int32_t>::min(), std::numeric_limits<int32_t>::max()};
// A gather of more items than this many times its source's reads them from one array.
constexpr int64_t kMaxGatheredOverComputed = 2;

bool is_view_of_stored(const std::vector<Node>& nodes, int number) {
  while (nodes[number].kind != NodeKind::Input &&
         (!writes_memory(nodes[number].kind) || nodes[number].kind == NodeKind::Cast))
    number = nodes[number].args[0];
  return nodes[number].kind == NodeKind::Input || nodes[number].kind == NodeKind::Arange;
}

// Axes [first, first + count) of a place.
Place axes_of(const Place& place, int first, int count) {
  Place some{Dims(count), std::vector<Place::Move>(place.moves.size())};
  for (int axis = 0; axis < count; ++axis) Navigator::copy_axis(place, first + axis, some, axis);
  return some;
}

// Where an item that is gathered or scattered lies in the indexed array, but for the indices.
Place within_slice(const Indexing& indexing, const Place& place, int rank) {
  Place inner = axes_of(place, static_cast<int>(place.start.size()) - rank, rank);
  if (indexing.is_along_axis) inner.pin(indexing.axes[0]);
  return inner;
}

// MLX's ScatterSum and ScatterProd of bools are `or` and `and`.
Op combining_op(const Node& node) {
  if (node.dtype.meaning != Dtype::Bool) return node.op;
  return node.op == Op::Add ? Op::Maximum : node.op == Op::Multiply ? Op::Minimum : node.op;
}

}  // namespace

bool stores_updates(const std::vector<Node>& nodes, int node) {
  if (!updates(nodes[node].kind)) return false;
  int base = node;
  while (nodes[base].kind != NodeKind::Input &&
         (updates(nodes[base].kind) || !writes_memory(nodes[base].kind)))
    base = nodes[base].args[0];
  // An array that exists may be updated in place, at the cost of the updates alone.
  if (nodes[base].kind == NodeKind::Input && nodes[base].size() >= nodes[node].size()) return true;
  return nodes[node].kind != NodeKind::SliceUpdate && !is_compared(nodes, node) &&
         !as_overlap_add(nodes, node);
}

int PartBuilder::arange(const Node& node, const Place& place) {
  const int value =
      indices_.plus(indices_.times(indices_.coordinate(place, 0), node.params[1]), node.params[0]);
  return arithmetic_.cast(value, {Type::I32}, node.dtype);
}

PartBuilder::Value PartBuilder::index_at(const Indexing& indexing, size_t which, const Place& place,
                                         int64_t length) {
  const int index = indexing.indices[which];
  Place at = axes_of(place, 0, indexing.index_rank);
  if (at.start.size() < nodes_[index].shape.size()) at.start = {static_cast<int64_t>(which)};
  const Value value = repeated(index, at, place);
  if (!value) return value;
  // Loads come before the folds of their row.
  const std::vector<bool> needed = part.body.needed_by({*value}, true);
  for (size_t step = 0; step < needed.size(); ++step) {
    if (needed[step] && part.body.steps[step].accumulates()) return stop(Obstacle::Costly, index);
  }
  return indices_.wrapped(*value, length);
}

PartBuilder::Value PartBuilder::gather(int number, const Place& place) {
  const Node& node = nodes_[number];
  const int source = node.args[0];
  const Words shape = nodes_[source].shape;
  if (node.size() > kMaxGatheredOverComputed * nodes_[source].size() &&
      !is_view_of_stored(nodes_, source))
    return stop(Obstacle::Costly, source);
  const Indexing indexing(nodes_, number);
  Place inner = within_slice(indexing, place, nodes_[source].rank());
  for (size_t i = 0; i < indexing.axes.size(); ++i) {
    const int axis = indexing.axes[i];
    const Value index = index_at(indexing, i, place, shape[axis]);
    if (!index) return index;
    const int64_t starts = shape[axis] - indexing.slice_length(nodes_, axis) + 1;
    indices_.add_jump(inner, axis, indices_.clamped(*index, kAnyIndex, starts), starts);
  }
  return value_at(source, inner);
}

PartBuilder::Value PartBuilder::scatter_at(int number, const Place& place) {
  if (nodes_[Indexing(nodes_, number).items].size() == 0)
    return value_at(nodes_[number].args[0], place);
  if (is_compared(nodes_, number)) return compared_scatter(number, place);
  if (as_overlap_add(nodes_, number)) return overlap_add(number, place);
  return stop(Obstacle::Update, number);
}

PartBuilder::Value PartBuilder::compared_scatter(int number, const Place& place) {
  const Node& node = nodes_[number];
  const Indexing indexing(nodes_, number);
  const Value old = value_at(node.args[0], place);
  if (!old) return old;
  // The one update that may land here.
  const int first = indexing.is_along_axis ? 0 : 1;
  Place at{Dims(first + node.rank()), std::vector<Place::Move>(place.moves.size())};
  for (int axis = 0; axis < node.rank(); ++axis) {
    if (std::ranges::count(indexing.axes, axis) == 0)
      Navigator::copy_axis(place, axis, at, first + axis);
  }
  int condition = IndexMath::kAlways;
  std::optional<size_t> counting;
  if (!indexing.is_along_axis) {
    counting = counting_index(nodes_, indexing);
    int range = indexing.indices[*counting];
    while (nodes_[range].kind != NodeKind::Arange) range = nodes_[range].args[0];
    Place row = place;
    const int axis = indexing.axes[*counting];
    const auto inside = enter(row, axis, nodes_[range].params[0], nodes_[range].size());
    if (!inside) return old;
    condition = *inside;
    Navigator::copy_axis(row, axis, at, 0);
  }
  for (size_t i = 0; i < indexing.axes.size(); ++i) {
    if (i == counting) continue;
    const int axis = indexing.axes[i];
    const Value index = index_at(indexing, i, at, node.shape[axis]);
    if (!index) return index;
    condition = indices_.both(condition, indices_.equals(*index, indices_.coordinate(place, axis)));
  }
  const Value update = repeated(indexing.items, at, place);
  return update ? updated(node, condition, *update, *old) : update;
}

int PartBuilder::updated(const Node& node, int condition, int update, int old) {
  if (node.op != kAssign)
    update = arithmetic_.map(combining_op(node), std::array{old, update}, node.dtype);
  if (condition == IndexMath::kAlways) return update;
  return arithmetic_.choose(condition, update, old, node.dtype);
}

bool PartBuilder::build_updates(int root) {
  const Node& node = nodes_[root];
  const Place& place = space_.store;
  Place target;
  Value update;
  bool collides = false;
  if (node.kind == NodeKind::SliceUpdate) {
    target =
        Navigator::unslice(place, node.params.first(node.rank()), node.params.last(node.rank()));
    update = value_at(node.args[1], place);
  } else {
    const Indexing indexing(nodes_, root);
    target = within_slice(indexing, place, node.rank());
    int fits = IndexMath::kAlways;
    for (size_t i = 0; i < indexing.axes.size(); ++i) {
      const int axis = indexing.axes[i];
      const Value index = index_at(indexing, i, place, node.shape[axis]);
      if (!index) return false;
      const int64_t starts = node.shape[axis] - indexing.slice_length(nodes_, axis) + 1;
      fits = indices_.both(fits, indices_.is_below(*index, kAnyIndex, starts));
      indices_.add_jump(target, axis, indices_.clamped(*index, kAnyIndex, starts), starts);
    }
    if (std::cmp_not_equal(std::popcount(place.axes()),
                           space_.rank())) {  // they would be the rows of a reduction
      stop(Obstacle::Costly, indexing.items);
      return false;
    }
    update = value_at(indexing.items, place);
    const bool has_one_place = indexing.index_rank == 0 || nodes_[indexing.indices[0]].size() == 1;
    collides = !has_one_place && !is_compared(nodes_, root);
    part.scatter = {collides ? combining_op(node) : kAssign, fits, collides};
  }
  if (!update) return false;
  if (node.op != kAssign && !collides) {
    const int old = part.add_load({kResult, node.dtype.type, target});
    update = updated(node, IndexMath::kAlways, *update, old);
  }
  part.stores = {target};
  part.body.results = {arithmetic_.rounded(*update, node.dtype)};
  return part.fits();
}

}  // namespace strided
