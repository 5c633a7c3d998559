#include "fuse/transforms.h"

#include <algorithm>
#include <array>
#include <unordered_map>
#include <unordered_set>

#include "fuse/lower.h"
#include "fuse/primitive.h"
#include "host/faults.h"
#include "host/stock_ops.h"
#include "mlx/ops.h"

namespace strided {
namespace {

using ArraysById = std::unordered_map<std::uintptr_t, mx::array>;

// The nodes between `inputs` and `root`, each after its own inputs.
Arrays nodes_between(const Arrays& inputs, const mx::array& root) {
  Walk walk;
  walk.run(std::array{&root}, {.stops = refs_to(inputs)});
  Arrays nodes;
  for (auto vertex = walk.order.rbegin(); vertex != walk.order.rend(); ++vertex) {
    nodes.push_back(*walk.vertices[*vertex].array);
  }
  return nodes;
}

// Our own ops are on integers, and replaying one gives the same node again.
bool blocks_derivatives(const mx::array& node) {
  return Strided::of(node) != nullptr || stock_name(node.primitive()) == "StopGradient";
}

template <typename Set>
std::vector<int> inputs_in(const Set& set, const mx::array& node) {
  std::vector<int> positions;
  for (int i = 0; i < std::ssize(node.inputs()); ++i) {
    if (set.contains(node.inputs()[i].id())) positions.push_back(i);
  }
  return positions;
}

mx::array take_or_zeros(ArraysById& values, const mx::array& key, const mx::Stream& stream) {
  auto entry = values.extract(key.id());
  return entry ? std::move(entry.mapped()) : mx::zeros_like(key, stream);
}

mx::array any_op(Op op, const Arrays& args, const mx::Stream& stream) {
  return is_in_mlx(op) ? apply(op, args, stream) : Strided::single_op(op, args, stream);
}

// The op of an elementwise node.
std::optional<Op> map_op(const mx::array& node) {
  if (const Strided* own = Strided::of(node)) return own->region().root().op;
  const std::optional<Meaning> meaning = meaning_of(node);
  if (meaning && meaning->kind == NodeKind::Map) return meaning->op;
  return std::nullopt;
}

// One rule for all elementwise ops: MLX's own rule for the bitwise ones forgets to broadcast.
std::pair<Arrays, std::vector<int>> batch_map(Op op, Arrays args, const std::vector<int>& axes,
                                              const mx::Stream& stream) {
  for (size_t i = 0; i < args.size(); ++i) {
    if (axes[i] >= 0) args[i] = mx::moveaxis(args[i], axes[i], 0, stream);
  }
  return {{any_op(op, mx::broadcast_arrays(args, stream), stream)}, {0}};
}

// MLX has no rule for as_strided. The batch becomes one more axis of the windows.
std::pair<Arrays, std::vector<int>> batch_window(const mx::array& node, const mx::array& operand,
                                                 int axis, const mx::Stream& stream) {
  auto [shape, strides, offset] = as<mx::AsStrided>(node).state();
  const mx::array rows = mx::contiguous(mx::moveaxis(operand, axis, 0, stream), false, stream);
  shape.insert(shape.begin(), rows.shape(0));
  strides.insert(strides.begin(),
                 rows.shape(0) == 0 ? 0 : static_cast<int64_t>(rows.size()) / rows.shape(0));
  return {{mx::as_strided(rows, shape, strides, offset, stream)}, {0}};
}

// One of the region's results, as stock nodes over `inputs`. They are always fresh, because some of
// MLX's primitives change their own state under vmap.
mx::array replay(const Region& region, size_t result, const Arrays& inputs,
                 const mx::Stream& stream) {
  Arrays values;
  for (const Node& node : std::span(region.nodes()).first(region.results()[result] + 1)) {
    Arrays args;
    for (const int arg : node.args) args.push_back(values[arg]);
    values.push_back(node.kind == NodeKind::Input ? inputs[node.params[0]]
                     : node.kind == NodeKind::Map ? any_op(node.op, args, stream)
                                                  : rebuild(node, args, stream));
  }
  return values.back();
}

Arrays replay_vjp(const Region& region, size_t result, const Arrays& primals,
                  const mx::array& cotangent, const std::vector<int>& argnums,
                  const mx::array& output, const mx::Stream& stream) {
  const mx::array root = replay(region, result, primals, stream);
  // The real output saves computing it again. A reduction's rule compares its output with its
  // operand, though, and only values from one replay are sure to be equal.
  const mx::array* last = &root;
  for (int i = region.results()[result]; region.nodes()[i].kind == NodeKind::Contiguous;
       i = region.nodes()[i].args[0]) {
    last = last->inputs().data();
  }
  const std::optional<Meaning> meaning = last->has_primitive() ? meaning_of(*last) : std::nullopt;
  const bool reuses = meaning && meaning->kind != NodeKind::Reduce;
  return vjp_of(root, primals, cotangent, argnums, stream,
                reuses ? std::optional(Computed{*last, output}) : std::nullopt);
}

}  // namespace

std::pair<Arrays, std::vector<int>> vmap_of(const std::function<mx::array(const Arrays&)>& build,
                                            const Arrays& inputs, const std::vector<int>& axes,
                                            const mx::Stream& stream) {
  std::unordered_map<std::uintptr_t, std::pair<mx::array, int>> batched;
  Arrays examples = inputs;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (axes[i] < 0) continue;
    mx::Shape shape = inputs[i].shape();
    shape.erase(shape.begin() + axes[i]);
    examples[i] = mx::array(std::move(shape), inputs[i].dtype(), nullptr, {});
    batched.emplace(examples[i].id(), std::pair(inputs[i], axes[i]));
  }
  const mx::array root = build(examples);
  for (const mx::array& node : nodes_between(examples, root)) {
    if (inputs_in(batched, node).empty()) continue;
    Arrays args = node.inputs();
    std::vector<int> arg_axes(args.size(), -1);
    for (const int position : inputs_in(batched, node)) {
      std::tie(args[position], arg_axes[position]) = batched.at(args[position].id());
    }
    if (stock_name(node.primitive()).starts_with("SliceUpdate"))
      batch_update(args, arg_axes, stream);
    const bool all_unbatched = std::ranges::max(arg_axes) < 0;
    const std::optional<Op> op = map_op(node);
    const bool is_window = stock_name(node.primitive()) == "AsStrided" && !all_unbatched;
    const auto [results, result_axes] =
        op && !all_unbatched ? batch_map(*op, args, arg_axes, stream)
        : is_window          ? batch_window(node, args[0], arg_axes[0], stream)
                             : node.primitive().vmap(args, arg_axes);
    batched.emplace(node.id(), std::pair(results[0], result_axes[0]));
  }
  const auto found = batched.find(root.id());
  if (found != batched.end() && found->second.second >= 0)
    return {{found->second.first}, {found->second.second}};
  // MLX's ops drop what cannot matter, such as the base of an update that covers it, and mx::vmap
  // does not give an unbatched result its axis.
  const mx::array& same = found == batched.end() ? root : found->second.first;
  const auto first = std::ranges::find_if(axes, [](int axis) { return axis >= 0; });
  if (first == axes.end()) return {{same}, {-1}};
  mx::Shape shape = same.shape();
  shape.insert(shape.begin(), inputs[first - axes.begin()].shape(*first));
  return {{mx::broadcast_to(same, shape, stream)}, {0}};
}

Arrays lowered(Arrays arrays) {
  lower_call(refs_to(arrays), false);
  return arrays;
}

Arrays vjp_of(const mx::array& root, const Arrays& primals, const mx::array& cotangent,
              const std::vector<int>& argnums, const mx::Stream& stream,
              const std::optional<Computed>& computed) {
  const Arrays nodes = nodes_between(primals, root);
  std::unordered_set<std::uintptr_t> active;
  for (const int argnum : argnums) active.insert(primals[argnum].id());
  for (const mx::array& node : nodes) {
    if (!blocks_derivatives(node) && !inputs_in(active, node).empty()) active.insert(node.id());
  }

  ArraysById cotangents{{root.id(), cotangent}};
  for (auto node = nodes.rbegin(); node != nodes.rend(); ++node) {
    if (!active.contains(node->id()) || !cotangents.contains(node->id())) continue;
    const std::vector<int> positions = inputs_in(active, *node);
    const bool reuses = computed && node->id() == computed->node.id();
    const Arrays results =
        node->primitive().vjp(node->inputs(), {take_or_zeros(cotangents, *node, stream)}, positions,
                              {reuses ? computed->value : *node});
    for (size_t i = 0; i < positions.size(); ++i) {
      const auto [sum, first] = cotangents.emplace(node->inputs()[positions[i]].id(), results[i]);
      if (!first) sum->second = mx::add(sum->second, results[i], stream);
    }
  }
  // An array that is two of the inputs gets its whole gradient at the first.
  Arrays gradients;
  gradients.reserve(argnums.size());
  for (const int argnum : argnums) {
    gradients.push_back(take_or_zeros(cotangents, primals[argnum], stream));
  }
  return gradients;
}

mx::array jvp_of(const mx::array& root, const Arrays& primals, const Arrays& tangents,
                 const std::vector<int>& argnums, const mx::Stream& stream) {
  ArraysById known;
  for (size_t i = 0; i < argnums.size(); ++i) known.emplace(primals[argnums[i]].id(), tangents[i]);
  for (const mx::array& node : nodes_between(primals, root)) {
    const std::vector<int> positions = inputs_in(known, node);
    if (positions.empty() || blocks_derivatives(node)) continue;
    Arrays args;
    args.reserve(positions.size());
    for (const int position : positions) args.push_back(known.at(node.inputs()[position].id()));
    known.emplace(node.id(), node.primitive().jvp(node.inputs(), args, positions)[0]);
  }
  return take_or_zeros(known, root, stream);
}

Arrays Strided::vjp(const Arrays& primals, const Arrays& cotangents,
                    const std::vector<int>& argnums, const Arrays& outputs) {
  Arrays gradients;
  for (size_t result = 0; result < outputs.size(); ++result) {
    Arrays more = replay_vjp(region(), result, primals, cotangents[result], argnums,
                             outputs[result], stream());
    for (size_t i = 0; i < gradients.size(); ++i)
      more[i] = mx::add(gradients[i], more[i], stream());
    gradients = std::move(more);
  }
  return lowered(std::move(gradients));
}

Arrays Strided::jvp(const Arrays& primals, const Arrays& tangents,
                    const std::vector<int>& argnums) {
  Arrays results;
  for (size_t result = 0; result < region().results().size(); ++result)
    results.push_back(
        jvp_of(replay(region(), result, primals, stream()), primals, tangents, argnums, stream()));
  return lowered(std::move(results));
}

std::pair<Arrays, std::vector<int>> Strided::vmap(const Arrays& inputs,
                                                  const std::vector<int>& axes) {
  Arrays results;
  std::vector<int> result_axes;
  for (size_t result = 0; result < region().results().size(); ++result) {
    const auto build = [&](const Arrays& examples) {
      return replay(region(), result, examples, stream());
    };
    auto [batched, axis] = vmap_of(build, inputs, axes, stream());
    results.push_back(std::move(batched[0]));
    result_axes.push_back(axis[0]);
  }
  return {lowered(std::move(results)), std::move(result_axes)};
}

}  // namespace strided
