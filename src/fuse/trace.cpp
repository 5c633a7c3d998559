#include "fuse/trace.h"

#include <algorithm>
#include <map>
#include <tuple>
#include <unordered_map>
#include <utility>

#include "fuse/batching.h"
#include "fuse/collectives.h"
#include "fuse/consumer_layouts.h"
#include "fuse/early_release.h"
#include "fuse/early_start.h"
#include "fuse/forecast.h"
#include "fuse/lower.h"
#include "fuse/means.h"
#include "fuse/opening.h"
#include "fuse/product_sums.h"
#include "fuse/reciprocals.h"
#include "fuse/recompute.h"
#include "fuse/shared_kernels.h"
#include "host/faults.h"
#include "host/internals.h"
#include "host/memory.h"
#include "host/streams.h"
#include "mlx/ops.h"
#include "mlx/transforms.h"

namespace strided {
namespace {

// A folded constant stays in memory for as long as its trace does.
constexpr size_t kMaxFoldedBytes = size_t{16} << 10;

constexpr int kMaxRepeated = 6;  // nodes in a row

enum class Role : uint8_t {
  Foldable,  // small, and made only from the trace's own literals
  Constant,
  Variable,  // it depends on an argument, or on another rank
};

struct Value {
  mx::array array;
  Role role;
  // A scalar or a range, or a view or a fill of one. A kernel makes it sooner than it would load
  // it.
  bool is_generated = false;
};

// A view, or a cast that would take more bytes to store than its operand does.
bool is_cheaper_to_repeat(const mx::array& node, const Summary& summary) {
  if (summary.form != Summary::Stock) return false;
  const NodeKind kind = summary.meaning.kind;
  return kind < NodeKind::Reshape ||
         (kind == NodeKind::Cast && node.itemsize() > node.inputs()[0].itemsize());
}

// MLX's own test ignores how a compiled function's steps are wired, and the sign of a range's zero.
bool is_same(const mx::Primitive& a, const mx::Primitive& b, mx::Dtype dtype) {
  if (as_compiled(a) != nullptr) return &a == &b;
  if (stock_name(a) == "Arange" && !mx::issubdtype(dtype, mx::integer)) return false;
  return typeid(a) == typeid(b) && a.is_equivalent(b);
}

// The same cast between two views, which `mx.compile` does not fuse across.
mx::array apart_from_neighbours(const mx::array& cast) {
  const mx::Stream stream = cast.primitive().stream();
  return mx::squeeze(mx::astype(mx::expand_dims(cast.inputs()[0], 0, stream), cast.dtype(), stream),
                     0, stream);
}

// Copies a graph, so that only its own edges hold its nodes, and makes each value once.
class Copier {
 public:
  // With `repeats`, each user gets its own copy of what is cheaper to repeat than to store.
  Copier(const Walk& walk, bool repeats) : repeats_(repeats) {
    for (const int vertex : walk.order) {
      for (const mx::array& input : walk.vertices[vertex].array->inputs()) ++edges_to_[input.id()];
    }
    // Before anything is copied, which would change the counts.
    for (const int vertex : walk.order) {
      for (const mx::array& input : walk.vertices[vertex].array->inputs()) {
        const auto own_uses = edges_to_[input.id()] + std::ssize(input.siblings());
        if (use_count(input) > own_uses) held_.insert(input.id(), 0);
      }
    }
    for (auto vertex = walk.order.rbegin(); vertex != walk.order.rend(); ++vertex)
      copy(*walk.vertices[*vertex].array, walk.vertices[*vertex].summary);
  }

  const Value& value_of(const mx::array& array) {
    const auto found = values_.find(array.id());
    return found != values_.end() ? found->second
                                  : values_.emplace(array.id(), leaf(array)).first->second;
  }

  Arrays folded;  // the largest foldable values
  Arrays lazy;    // the caller's own pending arrays, which stay as they are

 private:
  [[nodiscard]] bool is_held(const mx::array& array) const {
    return held_.find(array.id()) != IdMap::kAbsent;
  }

  // MLX refuses a trace that reaches an argument other than through its placeholder. So an array
  // that the caller holds is neither merged nor folded away.
  Value leaf(const mx::array& array) {
    if (array.status() == mx::array::unscheduled) return {array, Role::Variable};
    if (is_held(array) || array.nbytes() > kMaxFoldedBytes) return {array, Role::Constant};
    const auto bytes = static_cast<int>(array.itemsize());
    const auto bits = array.ndim() == 0 ? bits_on_host(array, array.offset(), bytes) : std::nullopt;
    if (!bits) return {array, Role::Foldable};
    return {literals_.try_emplace({array.dtype().val(), *bits}, array).first->second,
            Role::Foldable, true};
  }

  void copy(const mx::array& node, const Summary& summary) {
    if (values_.contains(node.id())) return;  // with a sibling
    Arrays inputs;
    Role role = is_collective(node) ? Role::Variable : Role::Foldable;
    for (const mx::array& input : node.inputs()) {
      const Value& value = value_of(input);
      inputs.push_back(value.array);
      role = std::max(role, value.role);
    }
    const std::string_view name = stock_name(node.primitive());
    if (role != Role::Variable && (is_held(node) || name == "Load")) {
      values_.emplace(node.id(), Value{lazy.emplace_back(node), Role::Constant});
      return;
    }
    if (name == "StopGradient" || name == "Copy") {
      values_.emplace(node.id(), value_of(node.inputs()[0]));
      return;
    }
    // Any other primitive may have an effect, as a custom kernel may.
    const bool is_pure = summary.form != Summary::Opaque || name == "Arange";
    if (!is_pure || summary.unsafe_in_mlx || node.nbytes() > kMaxFoldedBytes ||
        !is_own_stream(node.primitive().stream()))
      role = std::max(role, Role::Constant);
    for (const mx::array& input : node.inputs()) {
      const Value& value = value_of(input);
      if (role != Role::Foldable && value.role == Role::Foldable && !value.is_generated &&
          is_pending(value.array))
        folded.push_back(value.array);
    }
    const Arrays outputs = node.outputs();
    Arrays copies = find_or_make(outputs, inputs);
    if (!repeats_ && is_miscompiled(node)) copies = {apart_from_neighbours(copies[0])};
    const bool is_generated = repeats_ && summary.form == Summary::Stock &&
                              (inputs.empty() || (summary.meaning.kind <= NodeKind::Full &&
                                                  value_of(node.inputs()[0]).is_generated));
    for (size_t i = 0; i < outputs.size(); ++i)
      values_.emplace(outputs[i].id(), Value{copies[i], role, is_generated});
    if (is_generated || (repeats_ && role != Role::Foldable && is_cheaper_to_repeat(node, summary)))
      operands_of_repeated_.emplace(copies[0].id(), inputs);
  }

  // A shared node would end its users' regions.
  [[nodiscard]] mx::array own_copy(const mx::array& value, int depth = 0) const {
    const auto operands = operands_of_repeated_.find(value.id());
    if (depth == kMaxRepeated || operands == operands_of_repeated_.end()) return value;
    Arrays copies;
    for (const mx::array& operand : operands->second)
      copies.push_back(own_copy(operand, depth + 1));
    return {value.shape(), value.dtype(), value.primitive_ptr(), std::move(copies)};
  }

  Arrays find_or_make(const Arrays& outputs, const Arrays& inputs) {
    mx::Primitive& primitive = outputs[0].primitive();
    // So that many slices of one array are not all compared with each other.
    std::vector<std::uintptr_t> operands{fingerprint(outputs[0])};
    for (const mx::array& input : inputs) operands.push_back(input.id());
    const auto is_alike = [](const mx::array& a, const mx::array& b) {
      return a.shape() == b.shape() && a.dtype() == b.dtype();
    };
    std::vector<Arrays>& known =
        made_[{primitive.name(), primitive.stream().index, std::move(operands)}];
    for (const Arrays& other : known) {
      const mx::Primitive& others = other[0].primitive();
      if (std::ranges::equal(outputs, other, is_alike) &&
          is_same(primitive, others, outputs[0].dtype())) {
        return other;
      }
    }
    std::vector<mx::Shape> shapes;
    std::vector<mx::Dtype> dtypes;
    for (const mx::array& output : outputs) {
      shapes.push_back(output.shape());
      dtypes.push_back(output.dtype());
    }
    Arrays own_inputs;
    for (const mx::array& input : inputs) own_inputs.push_back(own_copy(input));
    return known.emplace_back(
        mx::array::make_arrays(std::move(shapes), dtypes, outputs[0].primitive_ptr(), own_inputs));
  }

  bool repeats_;
  std::unordered_map<std::uintptr_t, long> edges_to_;
  IdMap held_;
  std::unordered_map<std::uintptr_t, Value> values_;
  std::unordered_map<std::uintptr_t, Arrays> operands_of_repeated_;
  std::map<std::pair<mx::Dtype::Val, uint64_t>, mx::array> literals_;
  std::map<std::tuple<std::string, int, std::vector<std::uintptr_t>>, std::vector<Arrays>> made_;
};

struct OwnedGraph {
  std::vector<mx::array*> roots;
  Arrays stops;
};

OwnedGraph replace_with_copy(std::span<mx::array* const> results, bool repeats) {
  Walk walk;
  // A mean is known by its constants, before they are folded.
  do {
    walk.run(results, {});
  } while (repeats && widen_float16_means(walk));
  Copier copier(walk, repeats);
  OwnedGraph graph{.stops = std::move(copier.lazy)};
  Arrays copies;
  for (mx::array* result : results) {
    const Value& value = copier.value_of(*result);
    if (value.role != Role::Variable) continue;  // it may be the caller's own object
    graph.roots.push_back(result);
    copies.push_back(value.array);
  }
  for (size_t i = 0; i < copies.size(); ++i) std::swap(*graph.roots[i], copies[i]);
  mx::eval(copier.folded);
  return graph;
}

// What is spelt out is copied again, so that a gradient shares its steps with the forward pass.
OwnedGraph replace_with_opened_copy(std::span<mx::array* const> results) {
  OwnedGraph graph = replace_with_copy(results, true);
  bool has_opened = false;
  Walk walk;
  for (;; has_opened = true) {
    walk.run(graph.roots, {.stops = refs_to(graph.stops)});
    if (!open_ops(walk, CostRule(min_bytes, true))) break;
  }
  multiply_by_exact_reciprocals(walk);
  return has_opened ? replace_with_copy(graph.roots, true) : graph;
}

}  // namespace

void lower_trace(std::span<mx::array* const> results) {
  const CollectiveOrder collectives = order_when_compiled(results);
  const OwnedGraph traced = replace_with_opened_copy(results);
  chain_collectives(collectives, traced.roots, {.stops = refs_to(traced.stops)});
  Arrays kept_apart = reductions_to_batch(traced.roots, refs_to(traced.stops));
  lower_owned_graph(traced.roots, refs_to(traced.stops));
  if (request_consumer_layouts(traced.roots, refs_to(traced.stops), CostRule(min_bytes)))
    lower_owned_graph(traced.roots, refs_to(traced.stops));
  kept_apart.clear();
  // Repeats that no region took in are one node again.
  const OwnedGraph lowered = replace_with_copy(traced.roots, false);
  const std::vector<const mx::array*> stops = refs_to(lowered.stops);
  recompute_shared_values(lowered.roots, stops);
  share_kernels(lowered.roots, stops);
  add_within_products(lowered.roots, stops);
  batch_regions(lowered.roots, stops);
  release_early(lowered.roots, {.stops = stops});
  if (!collectives.empty()) wait_for_collectives(lowered.roots, stops);
  start_early(lowered.roots, stops);
  compile_kernels_ahead(lowered.roots);
}

}  // namespace strided
