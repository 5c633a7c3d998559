#include "fuse/collectives.h"

#include <algorithm>
#include <map>
#include <string_view>
#include <unordered_map>
#include <utility>

#include "fuse/run_order.h"
#include "fuse/tape.h"
#include "host/meaning.h"
#include "host/tracing.h"
#include "mlx/ops.h"

namespace strided {
namespace {

// In running order.
Arrays collectives_of(ArrayRefs roots, const Walk::Rules& rules) {
  const RunOrder order(roots, rules);
  Arrays found;
  for (int i = 0; i < order.size(); ++i) {
    if (is_collective(order[i].node)) found.push_back(order[i].node);
  }
  return found;
}

Arrays tracers_of(const Walk& walk) {
  Arrays tracers;
  IdMap seen;
  for (const int vertex : walk.order) {
    for (const mx::array& input : walk.vertices[vertex].array->inputs()) {
      if (input.status() != mx::array::unscheduled || input.has_primitive()) continue;
      const auto next = static_cast<int>(tracers.size());
      if (seen.insert(input.id(), next) == next) tracers.push_back(input);
    }
  }
  return tracers;
}

bool waits_for(const mx::array& operand, const mx::array& earlier) {
  if (operand.id() == earlier.id()) return true;
  return is_pending(operand) && stock_name(operand.primitive()) == "Depends" &&
         operand.inputs()[0].id() == earlier.id();
}

void make_wait(mx::array& node, const mx::array& earlier) {
  Arrays& inputs = node.inputs();
  if (!inputs.empty() && waits_for(inputs[0], earlier)) return;
  // A receive has no operand to wait through, and reads none that it is given.
  if (node.primitive().name() == std::string_view("Recv")) return inputs.push_back(earlier);
  // The wait is on the stream of the first array, so the operand's own stream does not stall.
  inputs[0] = mx::depends({earlier, inputs[0]}, {})[1];
}

bool has_collective(const Walk& walk) {
  return std::ranges::any_of(walk.order, [&](int number) {
    const Walk::Vertex& vertex = walk.vertices[number];
    return vertex.summary.form == Summary::Opaque && is_collective(*vertex.array);
  });
}

CollectiveOrder order_when_evaluated(ArrayRefs roots, const Walk::Rules& rules) {
  CollectiveOrder order;
  for (const mx::array& node : collectives_of(roots, rules)) order.push_back(node.primitive_ptr());
  return order;
}

}  // namespace

bool is_collective(const mx::array& node) {
  const std::string_view name = node.primitive().name();
  return name.ends_with("AllReduce") || name.ends_with("ReduceScatter") || name == "AllGather" ||
         name == "Send" || name == "Recv";
}

CollectiveOrder order_when_compiled(ArrayRefs results) {
  Walk walk;
  walk.run(results, {});
  if (!has_collective(walk)) return {};
  const Arrays tracers = tracers_of(walk);
  Arrays outputs;
  for (const mx::array* result : results) {
    if (is_pending(*result)) outputs.push_back(*result);
  }
  const Tape tape(tracers, outputs);
  const Arrays compiled = compile_once([&](const Arrays& inputs) { return tape.replay(inputs); },
                                       placeholders_for(tracers), false);
  return order_when_evaluated(refs_to(compiled), {});
}

void chain_collectives(const CollectiveOrder& order, ArrayRefs roots, const Walk::Rules& rules) {
  if (order.size() < 2) return;
  // Calls of one compiled function share their primitives. Those keep the order that they have.
  std::unordered_map<const mx::Primitive*, Arrays> nodes;
  const Arrays found = collectives_of(roots, rules);
  for (auto node = found.rbegin(); node != found.rend(); ++node)
    nodes[&node->primitive()].push_back(*node);
  std::map<int, mx::array> latest;  // by stream
  for (const auto& primitive : order) {
    Arrays& left = nodes[primitive.get()];
    if (left.empty()) continue;
    const int stream = primitive->stream().index;
    if (const auto earlier = latest.find(stream); earlier != latest.end())
      make_wait(left.back(), earlier->second);
    latest.insert_or_assign(stream, left.back());
    left.pop_back();
  }
}

void wait_for_collectives(std::span<mx::array* const> results, ArrayRefs stops) {
  std::map<int, mx::array> latest;  // by stream
  for (const mx::array& node : collectives_of(results, {.stops = stops}))
    latest.insert_or_assign(node.primitive().stream().index, node);
  Arrays awaited;
  for (const auto& [stream, node] : latest) awaited.push_back(node);
  for (mx::array* result : results) {
    if (is_pending(*result)) *result = mx::depends({*result}, awaited)[0];
  }
}

void LiveCollectives::read_order() {
  if (!order_) order_ = in_transform() ? CollectiveOrder{} : order_when_evaluated(roots_, rules_);
}

bool LiveCollectives::chain() {
  if (!order_ || order_->size() < 2 || std::exchange(is_chained_, true)) return false;
  chain_collectives(*order_, roots_, rules_);
  return true;
}

bool LiveCollectives::chain_if_any(const Walk& walk) {
  if (!order_ && has_collective(walk)) read_order();
  return chain();
}

}  // namespace strided
