#include "ir/compile.h"

#include <algorithm>
#include <optional>
#include <stdexcept>
#include <string>
#include <unordered_map>

#include "ir/arithmetic.h"
#include "ir/cuts.h"
#include "ir/space.h"

namespace strided {
namespace {

// Nested pieces multiply, so a region gets this many parts beyond two for each of its edges.
constexpr size_t kSpareParts = 32;
// Equal pieces run as one loop, which reads shared inputs once and writes interleaved ones whole.
constexpr size_t kMaxJoinedParts = 8;
constexpr int kMaxDepth = 256;

using Value = std::optional<int>;

int add_load(Part& part, const Load& load) {
  return part.body.add({StepKind::Load, load.type, {}, {find_or_add(part.loads, load)}});
}

// All that was built on such a node has the wrong shape, so it cannot be put right.
[[noreturn]] void refuse_lost_batch(const Node& node) {
  throw std::invalid_argument(
      "[fuse] mx.vmap must keep the batch axis, got a " + std::string(node.name()) +
      " that lost it. Put ms.fuse inside mx.vmap, or call the ms function.");
}

// A GPU must be able to split any row. Each fold then loads its partial results, and stores its
// own.
bool fits(const Part& part) {
  const size_t folds = std::ranges::count(part.body.steps, StepKind::Reduce, &Step::kind);
  return part.loads.size() + part.stores.size() + 2 * folds <= kMaxOperands &&
         part.body.steps.size() <= kMaxSteps;
}

// What holds for a region in every space.
struct Facts {
  explicit Facts(const Region& region) : region(region), nodes(region.nodes()) {
    for (int i = 0; i < std::ssize(nodes); ++i) {
      const Node& node = nodes[i];
      if (node.kind != NodeKind::Concatenate) continue;
      Dims& starts = piece_starts[i] = {0};
      for (const int arg : node.args) {
        starts.push_back(starts.back() + nodes[arg].shape[node.params[0]]);
      }
    }
  }

  const Region& region;
  const std::vector<Node>& nodes;
  std::unordered_map<int, Dims> piece_starts;
};

// Builds the part for one space, or stops at an obstacle or at a request for other spaces.
class PartBuilder {
 public:
  PartBuilder(const Facts& facts, const Space& space)
      : navigator(space), facts_(facts), space_(space), arithmetic_(part.body) {}

  bool build(int root) {
    part.extents = space_.extents;
    part.reduced = space_.reduced;
    const Node& node = facts_.nodes[root];
    if (node.kind != NodeKind::Results) return store(root, node.shape, node.shape) && fits(part);
    for (size_t i = 0; i < node.args.size(); ++i) {
      if (!store(node.args[i], facts_.region.stored_shape(i), node.shape)) return false;
    }
    return fits(part) && has_whole_rows(root);
  }

  Part part;
  Navigator navigator;
  Obstacle obstacle{Obstacle::TooLarge, 0};
  std::vector<Visit> visits;

 private:
  std::nullopt_t stop(Obstacle::Reason reason, int node) {
    obstacle = {reason, node};
    return std::nullopt;
  }

  bool store(int result, Words stored_shape, Words loop_shape) {
    const Node& node = facts_.nodes[result];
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
  bool has_whole_rows(int root) {
    obstacle = {Obstacle::Reduction, root};
    return std::ranges::all_of(part.stores, [&](const Place& store) {
      return store == space_.store || space_.once_for_each_row(store);
    });
  }

  Value value_at(int number, const Place& place) {
    for (size_t i = 0; i < visits.size(); ++i) {
      if (visits[i].node == number && visits[i].place == place) return values_[i];
    }
    if (depth_ > kMaxDepth || !fits(part)) return stop(Obstacle::TooLarge, number);
    ++depth_;
    const Value value = compute(number, place);
    --depth_;
    if (!value) return value;
    visits.push_back({number, place});
    values_.push_back(*value);
    return value;
  }

  Value compute(int number, const Place& place) {
    const Node& node = facts_.nodes[number];
    if (node.kind == NodeKind::Input)
      return add_load(part, {node.params[0], node.dtype.type, place});
    const int arg = node.args[0];
    switch (node.kind) {
      case NodeKind::Broadcast:
        return broadcast(arg, place);
      case NodeKind::Transpose:
        return value_at(arg, Navigator::untranspose(place, node.params));
      case NodeKind::Slice:
        return value_at(arg, Navigator::unslice(place, node.params.first(node.rank()),
                                                node.params.last(node.rank())));
      case NodeKind::Squeeze:
      case NodeKind::Reshape: {
        const auto inner = navigator.unreshape(place, node.shape, facts_.nodes[arg].shape);
        return inner ? value_at(arg, *inner) : stop(Obstacle::Reshape, number);
      }
      case NodeKind::Cast: {
        const Value value = value_at(arg, place);
        return value ? arithmetic_.cast(*value, facts_.nodes[arg].dtype, node.dtype) : value;
      }
      case NodeKind::Map:
        return map(node, place);
      case NodeKind::Concatenate:
        return concatenation(number, place);
      case NodeKind::Pad:
      case NodeKind::SliceUpdate:
        return overlay(number, place);
      case NodeKind::Reduce:
      case NodeKind::ArgReduce:
      case NodeKind::Softmax:
      case NodeKind::LogSumExp:
        return reduction(number, place);
      case NodeKind::Input:
      case NodeKind::StopGradient:
      case NodeKind::Results:
      case NodeKind::Full:
      case NodeKind::Contiguous:
        break;
    }
    return value_at(arg, place);
  }

  Value broadcast(int arg, const Place& place) {
    const Place inner = Navigator::unbroadcast(place, facts_.nodes[arg].shape);
    const Value value = value_at(arg, inner);
    const auto still = [](const Place& p) { return std::ranges::count(p.moves, Place::Move{}); };
    const bool repeated = still(inner) > still(place) && !space_.once_for_each_row(inner);
    if (value && repeated && arithmetic_.costly(*value)) return stop(Obstacle::Costly, arg);
    return value;
  }

  Value map(const Node& node, const Place& place) {
    std::vector<int> values;
    for (const int arg : node.args) {
      // MLX's vmap of a bitwise op leaves an unbatched operand without its Broadcast.
      const bool same_shape = std::ranges::equal(facts_.nodes[arg].shape, node.shape);
      if (facts_.nodes[arg].size() > node.size()) refuse_lost_batch(node);
      const Value value = same_shape ? value_at(arg, place) : broadcast(arg, place);
      if (!value) return value;
      values.push_back(*value);
    }
    return arithmetic_.map(node.op, values, facts_.nodes[node.args.back()].dtype);
  }

  Value concatenation(int number, Place place) {
    const Node& node = facts_.nodes[number];
    const Dims& starts = facts_.piece_starts.at(number);
    const auto passed = navigator.locate(place, node.params[0], starts);
    if (!passed) return stop(Obstacle::Pieces, number);
    place.start[node.params[0]] -= starts[*passed - 1];
    return value_at(node.args[*passed - 1], place);
  }

  // One operand laid over a slice of the other, which for a pad is a scalar.
  Value overlay(int number, Place place) {
    const Node& node = facts_.nodes[number];
    const bool pads = node.kind == NodeKind::Pad;
    const int top = node.args[pads ? 0 : 1];
    const int bottom = node.args[pads ? 1 : 0];
    const std::vector<int32_t> ones(node.rank(), 1);
    const auto inside =
        navigator.enter_slice(place, node.params.first(node.rank()),
                              pads ? ones : node.params.last(node.rank()), facts_.nodes[top].shape);
    if (!inside) return stop(Obstacle::Pieces, number);
    if (*inside) return value_at(top, place);
    if (!pads) return value_at(bottom, place);
    return value_at(
        bottom, {Dims(facts_.nodes[bottom].rank()), std::vector<Place::Move>(place.moves.size())});
  }

  Value reduction(int number, const Place& place) {
    const Node& node = facts_.nodes[number];
    const int arg = node.args[0];
    const Node& operand = facts_.nodes[arg];
    const int32_t last_axis = operand.rank() - 1;
    Words axes(&last_axis, 1);
    if (node.kind == NodeKind::Reduce || node.kind == NodeKind::ArgReduce) axes = node.params;
    const int64_t length = volume(operand.shape, axes);
    if (length == 0) return arithmetic_.reduce_nothing(node.op, node.dtype);

    const auto row = length == 1 ? place : navigator.unreduce(place, axes, operand.shape);
    if (!row) {
      for (Space& other : navigator.replacements) {
        if (!space_.reduces()) other.first_reduction = number;
      }
      return stop(Obstacle::Reduction, number);
    }
    const Value item = value_at(arg, *row);
    if (!item) return item;
    const Value own_item = node.kind == NodeKind::Softmax ? value_at(arg, place) : item;
    if (!own_item) return own_item;
    arithmetic_.set_row_length(length);
    switch (node.kind) {
      case NodeKind::Reduce:
        return arithmetic_.reduce(node.op, *item, operand.dtype, node.dtype);
      case NodeKind::ArgReduce:
        return arithmetic_.arg_reduce(node.op, *item, position(*row, axes[0]), operand.dtype);
      case NodeKind::Softmax:
        return arithmetic_.softmax(*own_item, *item, node.dtype);
      default:
        return arithmetic_.log_sum_exp(*item, node.dtype);
    }
  }

  int position(Place place, int axis) {
    place.start = {place.start[axis]};
    for (Place::Move& move : place.moves) {
      move = move.axis == axis ? Place::Move{0, move.step} : Place::Move{};
    }
    return add_load(part, {kCoordinate, Type::U32, place});
  }

  const Facts& facts_;
  const Space& space_;
  Arithmetic arithmetic_;
  std::vector<int> values_;  // of the visits
  int depth_ = 0;
};

// MLX writes that out, as for mx.zeros. A Full of a larger array stays a broadcast.
bool fills_with_scalar(const std::vector<Node>& nodes, int node) {
  if (nodes[node].kind != NodeKind::Full) return false;
  do {
    node = nodes[node].args[0];
  } while (nodes[node].kind == NodeKind::Broadcast || nodes[node].kind == NodeKind::Cast);
  return nodes[node].size() == 1;
}

// Marks the axes that the part does not cover from end to end, or that are filled with a scalar.
void mark_written_axes(Program& program, const Space& space, const std::vector<Node>& nodes,
                       const std::vector<Visit>& visits) {
  Dims covered(program.store_shape.size(), 1);
  for (int axis = 0; axis < space.rank(); ++axis) {
    const Place::Move move = space.store.moves[axis];
    if (move.step == 0) continue;
    covered[move.axis] *= space.extents[axis];
    const auto fills = [&](const Visit& visit) {
      return visit.place.moves[axis].step != 0 && fills_with_scalar(nodes, visit.node);
    };
    if (std::ranges::any_of(visits, fills)) program.written_out[move.axis] = true;
  }
  for (size_t axis = 0; axis < covered.size(); ++axis) {
    if (covered[axis] != program.store_shape[axis]) program.written_out[axis] = true;
  }
}

// Adds `other` to `part`, if they are alike and the result fits.
bool join(Part& part, const Part& other) {
  if (part.extents != other.extents || part.stores.size() >= kMaxJoinedParts ||
      other.stores.size() > 1 || part.body.reduces() || other.body.reduces()) {
    return false;
  }
  Part joined = part;
  std::vector<int> renamed;
  for (const Step& step : other.body.steps) {
    if (step.kind == StepKind::Load) {
      renamed.push_back(add_load(joined, other.loads[step.args[0]]));
    } else if (step.kind == StepKind::Constant) {
      renamed.push_back(joined.body.add_constant(step.type, other.body.constants[step.args[0]]));
    } else {
      renamed.push_back(joined.body.add(step.renumbered(renamed)));
    }
  }
  joined.stores.push_back(other.stores[0]);
  joined.body.results.push_back(renamed[other.body.results[0]]);
  if (!fits(joined)) return false;
  part = std::move(joined);
  return true;
}

}  // namespace

std::variant<Program, Obstacles> compile(const Region& region) {
  const Facts facts(region);
  Program program;
  // Any final reshape is free: store its operand row-major.
  int root = region.root_number();
  for (int i = root;
       !writes_memory(facts.nodes[i].kind) || facts.nodes[i].kind == NodeKind::Contiguous;
       i = facts.nodes[i].args[0]) {
    const NodeKind kind = facts.nodes[i].kind;
    if (kind == NodeKind::Reshape) {
      root = facts.nodes[i].args[0];
      program.reshaped = true;
    } else if (kind != NodeKind::Squeeze && kind != NodeKind::Contiguous) {
      break;
    }
  }
  program.store_shape.assign(facts.nodes[root].shape.begin(), facts.nodes[root].shape.end());
  // Results that differ in shape cannot stay broadcast together.
  const auto differs = [&](int result) {
    return !std::ranges::equal(facts.nodes[result].shape, region.root().shape);
  };
  program.written_out.resize(program.store_shape.size(),
                             std::ranges::any_of(region.results(), differs));
  if (region.root().size() == 0) return program;

  if (!program.reshaped) root = region.root_number();
  size_t edges = 0;
  for (const Node& node : facts.nodes) edges += node.args.size();
  Obstacles obstacles;
  Repeats repeats(region);
  std::vector<Space> pending{Space::over(program.store_shape)};
  for (size_t parts = 1; !pending.empty();) {
    const Space space = std::move(pending.back());
    pending.pop_back();
    PartBuilder builder(facts, space);
    if (builder.build(root)) {
      check(builder.part.body);
      mark_written_axes(program, space, facts.nodes, builder.visits);
      const bool joins = !program.parts.empty() && join(program.parts.back(), builder.part);
      if (!joins) program.parts.push_back(std::move(builder.part));
      repeats.add_part(space, std::move(builder.visits), joins);
      continue;
    }
    const std::vector<Space>& others = builder.navigator.replacements;
    if (others.empty() || parts + others.size() - 1 > kSpareParts + 2 * edges) {
      Obstacle& obstacle = obstacles.emplace_back(builder.obstacle);
      if (obstacle.reason == Obstacle::Reduction && reduces(facts.nodes[obstacle.node].kind)) {
        obstacle.node = cut_for_reduction(region, obstacle.node, space.first_reduction);
      }
      if (builder.obstacle.reason == Obstacle::TooLarge) break;
      continue;
    }
    parts += others.size() - 1;
    pending.insert(pending.end(), others.rbegin(), others.rend());
  }
  for (const int node : repeats.worth_storing()) obstacles.push_back({Obstacle::Costly, node});
  if (!obstacles.empty()) return obstacles;
  return program;
}

}  // namespace strided
