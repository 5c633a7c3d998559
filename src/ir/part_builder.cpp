#include "ir/part_builder.h"

#include <algorithm>
#include <stdexcept>
#include <string>

namespace strided {
namespace {

constexpr int kMaxDepth = 256;
// From here on, a launch that stores a gathered value costs less than gathering it again.
constexpr int64_t kManyRepeats = 64;
constexpr int64_t kManyItems = int64_t{1} << 22;

// All that was built on such a node has the wrong shape, so it cannot be put right.
[[noreturn]] void refuse_lost_batch(const Node& node) {
  throw std::invalid_argument(
      "[fuse] mx.vmap must keep the batch axis, got a " + std::string(node.name()) +
      " that lost it. Put ms.fuse inside mx.vmap, or call the ms function.");
}

// Of those that a node is computed from; the node itself if there is none.
int last_reshape_before(const std::vector<Node>& nodes, int node) {
  std::vector<bool> reached(node + 1);
  reached[node] = true;
  for (int i = node; i >= 0; --i) {
    if (!reached[i]) continue;
    if (nodes[i].kind == NodeKind::Reshape || nodes[i].kind == NodeKind::Window) return i;
    for (const int arg : nodes[i].args) reached[arg] = true;
  }
  return node;
}

}  // namespace

Facts::Facts(const Region& region, Edges edges)
    : region(region), nodes(region.nodes()), edges(edges) {
  for (int i = 0; i < std::ssize(nodes); ++i) {
    const Node& node = nodes[i];
    if (node.kind != NodeKind::Concatenate) continue;
    Dims& starts = piece_starts[i] = {0};
    for (const int arg : node.args) {
      starts.push_back(starts.back() + nodes[arg].shape[node.params[0]]);
    }
  }
}

PartBuilder::PartBuilder(const Facts& facts, const Space& space)
    : part{.extents = space.extents, .reduced = space.reduced},
      navigator(space),
      facts_(facts),
      nodes_(facts.nodes),
      space_(space),
      arithmetic_(part.body),
      indices_(part) {}

bool PartBuilder::build(int root) {
  const Node& node = nodes_[root];
  if (node.kind != NodeKind::Results) return store(root, node.shape, node.shape) && part.fits();
  for (size_t i = 0; i < node.args.size(); ++i) {
    if (!store(node.args[i], facts_.region.stored_shape(i), node.shape)) return false;
  }
  return part.fits() && has_whole_rows(root);
}

std::nullopt_t PartBuilder::stop(Obstacle::Reason reason, int node) {
  obstacle = {reason, node};
  return std::nullopt;
}

bool PartBuilder::store(int result, Words stored_shape, Words loop_shape) {
  const Node& node = nodes_[result];
  std::optional<Place> place =
      part.stores.emplace_back(std::ranges::equal(stored_shape, loop_shape)
                                   ? space_.store
                                   : Navigator::unbroadcast(space_.store, stored_shape));
  if (!std::ranges::equal(stored_shape, node.shape))
    place = navigator.unreshape(*place, stored_shape, node.shape);
  const Value value = place ? value_at(result, *place) : stop(Obstacle::Reshape, result);
  if (value) part.body.results.push_back(arithmetic_.rounded(*value, node.dtype));
  return value.has_value();
}

// Whether each store that skips some of the loop's axes skips just the reduced ones.
bool PartBuilder::has_whole_rows(int root) {
  obstacle = {Obstacle::Reduction, root};
  return std::ranges::all_of(part.stores, [&](const Place& store) {
    return store == space_.store || space_.once_for_each_row(store);
  });
}

PartBuilder::Value PartBuilder::value_at(int number, const Place& place) {
  for (size_t i = 0; i < visits.size(); ++i) {
    if (visits[i].node == number && visits[i].place == place) return values_[i];
  }
  if (depth_ > kMaxDepth || !part.fits()) return stop(Obstacle::TooLarge, number);
  ++depth_;
  const Value value = compute(number, place);
  --depth_;
  if (!value) return value;
  visits.push_back({number, place});
  values_.push_back(*value);
  return value;
}

PartBuilder::Value PartBuilder::compute(int number, const Place& place) {
  const Node& node = nodes_[number];
  if (node.kind == NodeKind::Input) return part.add_load({node.params[0], node.dtype.type, place});
  if (node.kind == NodeKind::Arange) return arange(node, place);
  const int arg = node.args[0];
  switch (node.kind) {
    case NodeKind::Broadcast:
      return broadcast(arg, place);
    case NodeKind::Transpose:
      return value_at(arg, Navigator::untranspose(place, node.params));
    case NodeKind::Slice:
      return value_at(arg, Navigator::unslice(place, node.params.first(node.rank()),
                                              node.params.last(node.rank())));
    case NodeKind::Window:
      return window(number, place);
    case NodeKind::Squeeze:
    case NodeKind::Reshape: {
      const auto inner = navigator.unreshape(place, node.shape, nodes_[arg].shape);
      return inner ? value_at(arg, *inner) : stop(Obstacle::Reshape, number);
    }
    case NodeKind::Cast: {
      const Value value = value_at(arg, place);
      return value ? arithmetic_.cast(*value, nodes_[arg].dtype, node.dtype) : value;
    }
    case NodeKind::Imag:
    case NodeKind::Conjugate: {
      const Value value = value_at(arg, place);
      if (!value) return value;
      return node.kind == NodeKind::Imag ? arithmetic_.imaginary_part(*value)
                                         : arithmetic_.conjugate(*value);
    }
    case NodeKind::RandomBits:
      return random_bits(number, place);
    case NodeKind::Map:
      return map(node, place);
    case NodeKind::Concatenate:
      return concatenation(number, place);
    case NodeKind::Pad:
    case NodeKind::SliceUpdate:
      return overlay(number, place);
    case NodeKind::Gather:
    case NodeKind::GatherAxis:
    case NodeKind::DynamicSlice:
      return gather(number, place);
    case NodeKind::Scatter:
    case NodeKind::ScatterAxis:
    case NodeKind::DynamicUpdate:
      return scatter_at(number, place);
    case NodeKind::Reduce:
    case NodeKind::Scan:
    case NodeKind::ArgReduce:
    case NodeKind::Softmax:
    case NodeKind::LogSumExp:
      return reduction(number, place);
    case NodeKind::Input:
    case NodeKind::Arange:
    case NodeKind::StopGradient:
    case NodeKind::Results:
    case NodeKind::Full:
    case NodeKind::Contiguous:
      break;
  }
  return value_at(arg, place);
}

PartBuilder::Value PartBuilder::broadcast(int arg, const Place& place) {
  return repeated(arg, Navigator::unbroadcast(place, nodes_[arg].shape), place);
}

PartBuilder::Value PartBuilder::repeated(int arg, const Place& inner, const Place& place) {
  const Value value = value_at(arg, inner);
  const bool repeats = inner.axes() != place.axes() && !space_.once_for_each_row(inner);
  if (value && repeats && nodes_[arg].kind != NodeKind::Input &&
      (arithmetic_.costly(*value) || gathers_often(*value, inner)))
    return stop(Obstacle::Costly, arg);
  return value;
}

// As with a table of biases, which each of many examples would look up again.
bool PartBuilder::gathers_often(int value, const Place& place) const {
  int64_t repeats = 1;
  for (int axis = 0; axis < space_.rank(); ++axis)
    repeats *= has_axis(place.axes(), axis) ? 1 : space_.extents[axis];
  if (value < 0 || repeats < kManyRepeats || volume(space_.extents) < kManyItems) return false;
  const std::vector<bool> needed = part.body.needed_by({value}, false);
  for (size_t i = 0; i < needed.size(); ++i) {
    const std::optional<int> load = part.body.steps[i].load();
    if (needed[i] && load && !part.loads[*load].place.jumps.empty()) return true;
  }
  return false;
}

PartBuilder::Value PartBuilder::map(const Node& node, const Place& place) {
  std::vector<int> values;
  for (const int arg : node.args) {
    // MLX's vmap of a bitwise op leaves an unbatched operand without its Broadcast.
    const bool same_shape = std::ranges::equal(nodes_[arg].shape, node.shape);
    if (nodes_[arg].size() > node.size()) refuse_lost_batch(node);
    const Value value = same_shape ? value_at(arg, place) : broadcast(arg, place);
    if (!value) return value;
    values.push_back(*value);
  }
  return arithmetic_.map(node.op, values, nodes_[node.args.back()].dtype);
}

PartBuilder::Value PartBuilder::reduction(int number, const Place& place) {
  const Node& node = nodes_[number];
  const int arg = node.args[0];
  const Node& operand = nodes_[arg];
  const int32_t last_axis = operand.rank() - 1;
  Words axes(&last_axis, 1);
  if (node.kind == NodeKind::Reduce || node.kind == NodeKind::ArgReduce) axes = node.params;
  if (node.kind == NodeKind::Scan) axes = node.params.first(1);
  const int64_t length = volume(operand.shape, axes);
  if (length == 0) return arithmetic_.reduce_nothing(node.op, node.dtype);

  if (length > 1 && !place.jumps.empty()) return stop(Obstacle::Costly, number);
  const auto row = length == 1 ? place : navigator.unreduce(place, axes, operand.shape);
  if (!row) {
    for (Space& other : navigator.replacements) {
      if (!space_.reduces()) other.first_reduction = number;
    }
    return stop(Obstacle::Reduction, number);
  }
  const bool scans = node.kind == NodeKind::Scan && length > 1;
  if (scans && *row != place) return stop(Obstacle::Reduction, number);
  // A reshape has split the row, which a scan must walk as one axis.
  if (scans && std::ranges::count(space_.reduced, true) > 1)
    return stop(Obstacle::Reshape, last_reshape_before(nodes_, number));
  const Value item = value_at(arg, *row);
  if (!item) return item;
  if (const Step* other = part.body.first_scan();
      scans && other != nullptr && other->is_reversed() != (node.params[1] != 0))
    return stop(Obstacle::Reduction, number);
  const Value own_item = node.kind == NodeKind::Softmax ? value_at(arg, place) : item;
  if (!own_item) return own_item;
  arithmetic_.set_row_length(length);
  switch (node.kind) {
    case NodeKind::Reduce:
      return arithmetic_.reduce(node.op, *item, operand.dtype, node.dtype);
    case NodeKind::Scan:
      return arithmetic_.scan(node.op, node.params[1] != 0, node.params[2] == 0, *item,
                              operand.dtype, node.dtype);
    case NodeKind::ArgReduce:
      return arithmetic_.arg_reduce(
          node.op, *item,
          arithmetic_.cast(indices_.coordinate(*row, axes[0]), {Type::I32}, node.dtype),
          operand.dtype);
    case NodeKind::Softmax:
      return arithmetic_.softmax(*own_item, *item, node.dtype);
    default:
      return arithmetic_.log_sum_exp(*item, node.dtype);
  }
}

}  // namespace strided
