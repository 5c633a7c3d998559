#include "fuse/shapeless.h"

#include <algorithm>
#include <array>
#include <memory>
#include <unordered_set>
#include <utility>
#include <vector>

#include "fuse/primitive.h"
#include "fuse/resolve.h"
#include "host/internals.h"
#include "host/stock_ops.h"
#include "mlx/ops.h"

namespace strided {
namespace {

// It bounds how deep tapes nest, and the temporaries that one node holds at once.
constexpr int kMaxGroupNodes = 512;
constexpr int kNoGroup = -1;

bool stops_gradient(const mx::array& node) {
  return stock_name(node.primitive()) == "StopGradient";
}

// Whether the node has a rule for its shape, and our kernels can run it at any.
bool follows_shapes(const Walk::Vertex& vertex) {
  const mx::array& node = *vertex.array;
  const std::string_view name = stock_name(node.primitive());
  if (vertex.summary.opening == Summary::LongScan) return true;
  if (name == "NumberOfElements" || name == "Broadcast") return is_known(node.dtype());
  if (AnyShape::of(node.primitive()) != nullptr || vertex.summary.form == Summary::Compiled)
    return true;
  const NodeKind kind = vertex.summary.meaning.kind;
  return vertex.summary.form == Summary::Stock && kind != NodeKind::Slice &&
         kind != NodeKind::Pad && kind != NodeKind::SliceUpdate && kind != NodeKind::RandomBits;
}

// Over any axes but the last, mx::logsumexp drops its peak's unit axes with a Reshape, which keeps
// the first call's shape.
void squeeze_if_peak(const mx::array& node) {
  const auto is = [](const mx::array& array, std::string_view name) {
    return is_pending(array) && stock_name(array.primitive()) == name;
  };
  if (!is(node, "Reshape") || !is(node.inputs()[0], "StopGradient")) return;
  const mx::array& peak = node.inputs()[0].inputs()[0];
  if (!is(peak, "Max")) return;
  const mx::array squeezed =
      mx::squeeze(peak, as<mx::Reduce>(peak).state().second, node.primitive().stream());
  if (squeezed.shape() == node.shape()) node.primitive_ptr() = squeezed.primitive_ptr();
}

struct RootedGroup {
  std::vector<int> members;  // the root first
  int nodes = 0;
};

class Grouping {
 public:
  // A node joins the group that has all its uses.
  explicit Grouping(const Walk& walk) : walk_(walk), states_(walk.vertices.size()) {
    for (const int vertex : walk.order) {
      State& state = states_[vertex];
      if (!follows_shapes(walk.vertices[vertex])) continue;
      const AnyShape* const nested = AnyShape::of(array(vertex).primitive());
      const int nodes = nested != nullptr ? nested->nodes() : 1;
      if (can_join(vertex, nodes)) {
        state.group = state.users_group;
      } else if (!stops_gradient(array(vertex))) {  // mx::vjp looks for one among the outputs
        state.group = static_cast<int>(groups.size());
        state.gets_gradient = true;
        groups.emplace_back();
      } else {
        continue;
      }
      groups[state.group].members.push_back(vertex);
      groups[state.group].nodes += nodes;
      note_uses_by(vertex);
    }
  }

  [[nodiscard]] const mx::array& array(int vertex) const { return *walk_.vertices[vertex].array; }
  [[nodiscard]] bool is_grouped(int vertex) const { return states_[vertex].group != kNoGroup; }

  // A node with the value of the group's root.
  [[nodiscard]] mx::array node_for(const RootedGroup& group, bool row_major) const {
    const mx::array& root = array(group.members[0]);
    const mx::Stream stream = root.primitive().stream();
    Arrays inputs;
    Arrays operands;
    for (const auto& [input, uses, gets_gradient] : reads_of(group)) {
      // A literal stays on the tape, where a mean can be told by it.
      if (input->ndim() == 0 && input->status() == mx::array::available &&
          use_count(*input) == uses)
        continue;
      inputs.push_back(*input);
      // A cotangent of zeros is not the same as none: it turns to NaN at sqrt(0).
      operands.push_back(gets_gradient ? *input : mx::stop_gradient(*input, stream));
    }
    Tape tape(inputs, {row_major ? mx::contiguous(root, false, stream) : root});
    return {root.shape(), root.dtype(),
            std::make_shared<AnyShape>(stream, root.dtype(), std::move(tape), group.nodes),
            std::move(operands)};
  }

  std::vector<RootedGroup> groups;

 private:
  struct State {
    int group = kNoGroup;
    int users_group = kNoGroup;  // the first to use it
    int uses = 0;                // by that group
    bool gets_gradient = false;
  };
  struct Read {
    const mx::array* array;
    int uses = 0;
    bool gets_gradient = false;
  };

  [[nodiscard]] bool passes_gradient(int vertex) const {
    return states_[vertex].gets_gradient && !stops_gradient(array(vertex));
  }

  [[nodiscard]] bool can_join(int vertex, int nodes) const {
    const State& state = states_[vertex];
    if (state.uses != walk_.vertices[vertex].uses) return false;
    const RootedGroup& group = groups[state.users_group];
    return group.nodes + nodes <= kMaxGroupNodes &&
           array(group.members[0]).primitive().stream() == array(vertex).primitive().stream();
  }

  void note_uses_by(int vertex) {
    for (const int input : walk_.inputs(vertex)) {
      if (input == Walk::kNotPending) continue;
      State& used = states_[input];
      if (used.users_group == kNoGroup) used.users_group = states_[vertex].group;
      if (used.users_group == states_[vertex].group) ++used.uses;
      used.gets_gradient = used.gets_gradient || passes_gradient(vertex);
    }
  }

  [[nodiscard]] std::vector<Read> reads_of(const RootedGroup& group) const {
    std::vector<Read> reads;
    IdMap numbers;
    for (const int member : group.members) {
      const mx::array* next = array(member).inputs().data();
      for (const int input : walk_.inputs(member)) {
        const mx::array* const slot = next++;
        if (input != Walk::kNotPending && states_[input].group == states_[member].group) continue;
        const int number = numbers.insert(slot->id(), static_cast<int>(reads.size()));
        if (number == std::ssize(reads)) reads.push_back({slot});
        ++reads[number].uses;
        reads[number].gets_gradient = reads[number].gets_gradient || passes_gradient(member);
      }
    }
    return reads;
  }

  const Walk& walk_;
  std::vector<State> states_;
};

bool can_be_recipe(const Arrays& inputs, const mx::array& root) {
  Walk walk;
  walk.run(std::array{&root}, {});
  const auto is_given = [&](const mx::array& array) {
    return array.status() == mx::array::available || is_pending(array) ||
           std::ranges::find(inputs, array.id(), &mx::array::id) != inputs.end();
  };
  std::unordered_set<std::uintptr_t> derived{root.id()};
  return is_given(root) && std::ranges::all_of(walk.order, [&](int number) {
           const Walk::Vertex& vertex = walk.vertices[number];
           const mx::array& node = *vertex.array;
           if (derived.contains(node.id()) && !stops_gradient(node)) {
             if (has_foreign_derivatives(node.primitive())) return false;
             for (const mx::array& input : node.inputs()) derived.insert(input.id());
           }
           return std::ranges::all_of(node.inputs(), is_given) &&
                  (follows_shapes(vertex) || meaning_of(node) || is_split(node) ||
                   Strided::of(node) != nullptr);
         });
}

}  // namespace

void lower_for_any_shape(Walk& walk, bool row_major) {
  for (const int vertex : walk.order) squeeze_if_peak(*walk.vertices[vertex].array);
  const Grouping grouping(walk);
  std::unordered_set<int> row_major_roots;
  for (int& root : walk.root_vertices) {
    if (!row_major || root == Walk::kNotPending) continue;
    row_major_roots.insert(root);
    if (!grouping.is_grouped(root)) root = Walk::kNotPending;
  }
  // Nothing is rewritten until all is read, since the walk points into the nodes.
  std::vector<std::pair<mx::array, mx::array>> rewrites;
  for (const RootedGroup& group : grouping.groups) {
    const mx::array& root = grouping.array(group.members[0]);
    const bool copies = row_major_roots.contains(group.members[0]);
    if (copies || group.members.size() > 1 || AnyShape::of(root.primitive()) == nullptr)
      rewrites.emplace_back(root, grouping.node_for(group, copies));
  }
  for (const auto& [root, node] : rewrites) become(root, node);
}

mx::array op_for_any_shape(AnyShape::Recipe op, const Arrays& inputs) {
  const Arrays placeholders = placeholders_for(inputs);
  const mx::array example = op(placeholders);
  if (!can_be_recipe(placeholders, example)) return op(inputs);
  const mx::Device device = example.dtype() == mx::float64 ? mx::Device::cpu : mx::default_device();
  const mx::Stream stream =
      is_pending(example) ? example.primitive().stream() : mx::default_stream(device);
  return {example.shape(), example.dtype(),
          std::make_shared<AnyShape>(stream, example.dtype(), std::move(op)), inputs};
}

mx::array extremum_like(const mx::array& sum, bool is_maximum) {
  auto& stock = dynamic_cast<mx::Reduce&>(sum.primitive());
  const auto kind = is_maximum ? mx::Reduce::Max : mx::Reduce::Min;
  return {sum.shape(), sum.inputs()[0].dtype(),
          std::make_shared<mx::Reduce>(stock.stream(), kind, stock.state().second), sum.inputs()};
}

}  // namespace strided
