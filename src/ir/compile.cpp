#include "ir/compile.h"

#include <algorithm>

#include "ir/part_builder.h"

namespace strided {
namespace {

// Nested pieces multiply, so a region gets this many parts beyond two for each of its edges.
constexpr size_t kSpareParts = 32;
// Equal pieces run as one loop, which reads shared inputs once and writes interleaved ones whole.
constexpr size_t kMaxJoinedParts = 8;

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
      return has_axis(visit.place.axes(), axis) && fills_with_scalar(nodes, visit.node);
    };
    if (std::ranges::any_of(visits, fills)) program.written_out[move.axis] = true;
  }
  for (size_t axis = 0; axis < covered.size(); ++axis) {
    if (covered[axis] != program.store_shape[axis]) program.written_out[axis] = true;
  }
}

bool hashes(const Part& part) {
  return std::ranges::count(part.body.steps, Op::Threefry, &Step::op) > 0;
}

// Adds `other` to `part`, if they are alike and the result fits.
bool join(Part& part, const Part& other) {
  const bool share_hashes = hashes(part) && hashes(other);
  const bool are_maps = other.stores.size() == 1 && !part.body.reduces() && !other.body.reduces();
  if (part.extents != other.extents || part.stores.size() + other.stores.size() > kMaxJoinedParts ||
      !(are_maps || (share_hashes && part.reduced == other.reduced)) || part.has_jumps() ||
      other.has_jumps())
    return false;
  Part joined = part;
  std::vector<int> renamed;
  for (const Step& step : other.body.steps) {
    if (step.kind == StepKind::Load) {
      renamed.push_back(joined.add_load(other.loads[step.args[0]]));
    } else if (step.kind == StepKind::Constant) {
      const uint64_t bits = other.body.constants[step.args[0]];
      renamed.push_back(share_hashes ? joined.body.shared_constant(step.type, bits)
                                     : joined.body.add_constant(step.type, bits));
    } else {
      renamed.push_back(joined.body.add(step.renumbered(renamed)));
    }
  }
  joined.stores.insert(joined.stores.end(), other.stores.begin(), other.stores.end());
  for (const int result : other.body.results) joined.body.results.push_back(renamed[result]);
  const Step* const scan = joined.body.first_scan();
  if (!joined.fits() || std::ranges::any_of(joined.body.steps, [&](const Step& step) {
        return step.kind == StepKind::Scan && step.is_reversed() != scan->is_reversed();
      }))
    return false;
  part = std::move(joined);
  return true;
}

class Compiler {
 public:
  Compiler(const Region& region, Edges edges) : facts_(region, edges), repeats_(region) {
    for (const Node& node : facts_.nodes) most_parts_ += 2 * node.args.size();
  }

  std::variant<Program, Obstacles> run() && {
    const Region& region = facts_.region;
    const std::vector<Node>& nodes = facts_.nodes;
    // Any final reshape is free: store its operand row-major.
    int root = region.root_number();
    int last = root;
    for (; !writes_memory(nodes[last].kind) || nodes[last].kind == NodeKind::Contiguous;
         last = nodes[last].args[0]) {
      const NodeKind kind = nodes[last].kind;
      if (kind == NodeKind::Reshape) {
        root = nodes[last].args[0];
        program_.reshaped = true;
      } else if (kind != NodeKind::Squeeze && kind != NodeKind::Contiguous) {
        break;
      }
    }
    const bool in_two_loops = stores_updates(nodes, last);
    if (in_two_loops) {
      const int base = nodes[last].args[0];
      if (stores_updates(nodes, base)) return Obstacles{{Obstacle::Update, base}};
      root = last;
      program_.reshaped = !std::ranges::equal(nodes[last].shape, region.root().shape);
    }
    program_.store_shape.assign(nodes[root].shape.begin(), nodes[root].shape.end());
    // Results that differ in shape cannot stay broadcast together.
    const auto differs = [&](int result) {
      return !std::ranges::equal(nodes[result].shape, region.root().shape);
    };
    program_.written_out.resize(program_.store_shape.size(),
                                in_two_loops || std::ranges::any_of(region.results(), differs));
    if (region.root().size() == 0) return std::move(program_);

    add_parts(in_two_loops ? nodes[root].args[0] : root, false);
    program_.base_parts = program_.parts.size();
    if (in_two_loops) add_parts(root, true);
    for (const int node : repeats_.worth_storing()) obstacles_.push_back({Obstacle::Costly, node});
    if (!obstacles_.empty()) return std::move(obstacles_);
    return std::move(program_);
  }

 private:
  void add_parts(int root, bool of_updates) {
    const Node& node = facts_.nodes[root];
    const Node& covered =
        !of_updates
            ? node
            : facts_.nodes[node.kind == NodeKind::SliceUpdate ? node.args[1]
                                                              : Indexing(facts_.nodes, root).items];
    if (covered.size() == 0) return;
    std::vector<Space> pending{Space::over({covered.shape.begin(), covered.shape.end()})};
    for (size_t parts = 1; !pending.empty();) {
      const Space space = std::move(pending.back());
      pending.pop_back();
      PartBuilder builder(facts_, space);
      if (of_updates ? builder.build_updates(root) : builder.build(root)) {
        check(builder.part.body);
        program_.has_masks = program_.has_masks || builder.has_masks;
        if (!of_updates) mark_written_axes(program_, space, facts_.nodes, builder.visits);
        const bool joins =
            !of_updates && !program_.parts.empty() && join(program_.parts.back(), builder.part);
        if (!joins) program_.parts.push_back(std::move(builder.part));
        repeats_.add_part(space, std::move(builder.visits), joins);
        continue;
      }
      const std::vector<Space>& others = builder.navigator.replacements;
      if (others.empty() || parts + others.size() - 1 > most_parts_) {
        Obstacle& obstacle = obstacles_.emplace_back(builder.obstacle);
        if (obstacle.reason == Obstacle::Reduction && reduces(facts_.nodes[obstacle.node].kind))
          obstacle.node = cut_for_reduction(facts_.region, obstacle.node, space.first_reduction);
        if (builder.obstacle.reason == Obstacle::TooLarge) break;
        continue;
      }
      parts += others.size() - 1;
      pending.insert(pending.end(), others.rbegin(), others.rend());
    }
  }

  Facts facts_;
  size_t most_parts_ = kSpareParts;
  Program program_;
  Obstacles obstacles_;
  Repeats repeats_;
};

}  // namespace

std::variant<Programs, Obstacles> compile(const Region& region) {
  auto in_pieces = Compiler(region, Edges::InPieces).run();
  Program* const pieces = std::get_if<Program>(&in_pieces);
  Obstacles* const obstacles = std::get_if<Obstacles>(&in_pieces);
  const bool has_edges = std::ranges::any_of(region.nodes(), is_piecewise, &Node::kind) ||
                         region.has(NodeKind::RandomBits);
  Programs programs;
  if (has_edges && (pieces == nullptr || pieces->parts.size() > 1)) {
    auto masked = Compiler(region, Edges::Masked).run();
    if (Program* program = std::get_if<Program>(&masked);
        program != nullptr && program->has_masks) {
      programs.push_back(std::move(*program));
    } else if (program == nullptr && obstacles != nullptr &&
               std::ranges::count(*obstacles, Obstacle::Pieces, &Obstacle::reason) > 0 &&
               std::ranges::count(std::get<Obstacles>(masked), Obstacle::TooLarge,
                                  &Obstacle::reason) == 0) {
      return std::get<Obstacles>(std::move(masked));  // these cuts may save the pieces from one
    }
  }
  if (pieces != nullptr) programs.push_back(std::move(*pieces));
  if (programs.empty()) return std::move(*obstacles);
  return programs;
}

}  // namespace strided
