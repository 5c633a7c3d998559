#include "graph/walk.h"

#include <unordered_map>

#include "graph/internals.h"
#include "graph/nodes.h"

namespace strided {

void Walk::run(Arrays roots, const Rules& rules) {
  vertices.clear();
  edges.clear();
  root_vertices.clear();
  stack_.clear();
  // Only a node with several uses can be met twice, so the others are never hashed.
  std::unordered_map<std::uintptr_t, int> shared;
  for (const mx::array* stop : rules.stops) {
    if (is_pending(*stop) && shared.emplace(stop->id(), vertices.size()).second) {
      vertices.push_back({stop});
    }
  }
  const auto meet = [&](const mx::array& array, bool is_root) {
    if (!is_pending(array)) return kLeaf;
    if (!array.siblings().empty() && rules.on_siblings) rules.on_siblings(array, is_root);
    __builtin_prefetch(array.inputs().data());
    __builtin_prefetch(&array.primitive());
    const long uses = use_count(array);
    const int next = static_cast<int>(vertices.size());
    const bool may_repeat = uses > 1 || (is_root && roots.size() + rules.stops.size() > 1);
    const int vertex = may_repeat ? shared.try_emplace(array.id(), next).first->second : next;
    if (vertex == next) vertices.push_back({&array});
    vertices[vertex].uses = uses;
    const int references = ++vertices[vertex].references;
    if (rules.fresh_only ? references == uses : vertex == next) stack_.push_back(vertex);
    return vertex;
  };

  for (const mx::array* root : roots) root_vertices.push_back(meet(*root, true));
  while (!stack_.empty()) {
    const int vertex = stack_.back();
    stack_.pop_back();
    const mx::array& array = *vertices[vertex].array;
    for (const mx::array& input : array.inputs()) prefetch_node(input.id());
    if (vertices[vertex].entered() || (rules.admit && !rules.admit(array))) continue;
    vertices[vertex].first_edge = static_cast<int>(edges.size());
    vertices[vertex].edge_count = static_cast<int>(array.inputs().size());
    for (const mx::array& input : array.inputs()) edges.push_back(meet(input, false));
  }
  sort();
}

void Walk::sort() {
  order.clear();
  waiting_.assign(vertices.size(), 0);
  for (const int edge : edges) {
    if (edge != kLeaf) ++waiting_[edge];
  }
  for (int vertex = 0; vertex < std::ssize(vertices); ++vertex) {
    if (waiting_[vertex] == 0 && vertices[vertex].entered()) stack_.push_back(vertex);
  }
  while (!stack_.empty()) {
    order.push_back(stack_.back());
    stack_.pop_back();
    for (const int input : inputs(order.back())) {
      if (input != kLeaf && --waiting_[input] == 0 && vertices[input].entered()) {
        stack_.push_back(input);
      }
    }
  }
}

}  // namespace strided
