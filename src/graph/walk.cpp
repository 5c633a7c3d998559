#include "graph/walk.h"

#include <unordered_map>

#include "graph/internals.h"
#include "graph/nodes.h"

namespace strided {

Walk::Walk(Arrays roots, const Rules& rules) {
  // Only a node with several uses can be met twice, so the others are never hashed.
  std::unordered_map<std::uintptr_t, int> shared;
  std::vector<int> stack;
  for (const mx::array* stop : rules.stops) {
    if (is_pending(*stop) && shared.emplace(stop->id(), vertices.size()).second) {
      vertices.push_back({stop});
    }
  }
  const auto meet = [&](const mx::array& array, bool is_root) {
    if (!is_pending(array)) return kLeaf;
    if (!array.siblings().empty() && rules.on_siblings) rules.on_siblings(array, is_root);
    const long uses = use_count(array);
    const int next = static_cast<int>(vertices.size());
    const bool may_repeat = uses > 1 || (is_root && roots.size() + rules.stops.size() > 1);
    const int vertex = may_repeat ? shared.try_emplace(array.id(), next).first->second : next;
    if (vertex == next) vertices.push_back({&array});
    const int references = ++vertices[vertex].references;
    if (rules.fresh_only ? references == uses : vertex == next) stack.push_back(vertex);
    return vertex;
  };

  for (const mx::array* root : roots) root_vertices.push_back(meet(*root, true));
  while (!stack.empty()) {
    const int vertex = stack.back();
    stack.pop_back();
    const mx::array& array = *vertices[vertex].array;
    if (vertices[vertex].entered() || (rules.admit && !rules.admit(array))) continue;
    vertices[vertex].first_edge = static_cast<int>(edges.size());
    for (const mx::array& input : array.inputs()) edges.push_back(meet(input, false));
  }

  std::vector<int> waiting(vertices.size());
  for (const int edge : edges) {
    if (edge != kLeaf) ++waiting[edge];
  }
  for (int vertex = 0; vertex < std::ssize(vertices); ++vertex) {
    if (waiting[vertex] == 0 && vertices[vertex].entered()) stack.push_back(vertex);
  }
  order.reserve(vertices.size());
  while (!stack.empty()) {
    order.push_back(stack.back());
    stack.pop_back();
    for (const int input : inputs(order.back())) {
      if (input != kLeaf && --waiting[input] == 0 && vertices[input].entered()) {
        stack.push_back(input);
      }
    }
  }
}

}  // namespace strided
