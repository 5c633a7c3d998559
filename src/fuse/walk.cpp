#include "fuse/walk.h"

#include <algorithm>
#include <utility>

#include "host/internals.h"
#include "host/nodes.h"

namespace strided {

void Walk::run(ArrayRefs roots, const Rules& rules) {
  vertices.clear();
  edges.clear();
  root_vertices.clear();
  stack_.clear();
  shared_.clear();
  has_float16_sum = has_op_to_open = false;
  for (const mx::array* stop : rules.stops) {
    const int next = static_cast<int>(vertices.size());
    if (is_pending(*stop) && shared_.insert(stop->id(), next) == next) vertices.push_back({stop});
  }
  for (const mx::array* root : roots) root_vertices.push_back(meet(*root, true, rules));
  // A level at a time, so that the cache misses of its nodes overlap.
  while (!stack_.empty()) {
    for (const int vertex : stack_) {
      for (const mx::array& input : vertices[vertex].array->inputs()) prefetch_node(input.id());
    }
    slots_.clear();
    for (const int vertex : stack_) enter(vertex, rules);
    stack_.clear();
    for (const mx::array* slot : slots_) edges.push_back(meet(*slot, false, rules));
  }
  sort();
}

inline int Walk::meet(const mx::array& array, bool is_root, const Rules& rules) {
  if (!is_pending(array)) return kNotPending;
  if (!array.siblings().empty() && rules.on_siblings) rules.on_siblings(array, is_root);
  __builtin_prefetch(array.inputs().data());
  __builtin_prefetch(&array.primitive());
  const auto uses = static_cast<int>(use_count(array));
  const int next = static_cast<int>(vertices.size());
  // Only a node with several uses can be met twice, so the others are seldom hashed.
  const int vertex = uses > 1 || is_root ? shared_.insert(array.id(), next) : next;
  if (vertex == next) vertices.push_back({&array});
  vertices[vertex].uses = uses;
  vertices[vertex].is_root |= is_root;
  const int references = ++vertices[vertex].references;
  if (rules.fresh_only ? references == uses : vertex == next) stack_.push_back(vertex);
  return vertex;
}

inline void Walk::enter(int number, const Rules& rules) {
  Vertex& vertex = vertices[number];
  const mx::array& array = *vertex.array;
  if (vertex.entered() || (rules.admit && !rules.admit(array))) return;
  vertex.summary = summarize(array);
  const auto [kind, op] = vertex.summary.meaning;
  has_float16_sum |= kind == NodeKind::Reduce && op == Op::Add && array.dtype() == mx::float16;
  has_op_to_open |= vertex.summary.opening != Summary::Closed;
  vertex.first_edge = static_cast<int>(edges.size() + slots_.size());
  vertex.edge_count = static_cast<int>(array.inputs().size());
  for (const mx::array& input : array.inputs()) slots_.push_back(&input);
}

void Walk::put_short_branches_first() {
  std::vector<int> heights(vertices.size());
  for (auto vertex = order.rbegin(); vertex != order.rend(); ++vertex) {
    for (const int input : inputs(*vertex)) {
      if (input != kNotPending) heights[*vertex] = std::max(heights[*vertex], heights[input] + 1);
    }
  }
  sort(heights);
}

void Walk::sort(std::span<const int> heights) {
  order.clear();
  waiting_.assign(vertices.size(), 0);
  for (const int edge : edges) {
    if (edge != kNotPending) ++waiting_[edge];
  }
  for (int vertex = 0; vertex < std::ssize(vertices); ++vertex) {
    if (!vertices[vertex].entered()) ++waiting_[vertex];  // for ever
    if (waiting_[vertex] == 0) stack_.push_back(vertex);
  }
  while (!stack_.empty()) {
    order.push_back(stack_.back());
    stack_.pop_back();
    const auto older = std::ssize(stack_);
    for (const int input : inputs(order.back())) {
      if (input == kNotPending) continue;
      __builtin_prefetch(&vertices[input].first_edge);
      if (--waiting_[input] == 0) stack_.push_back(input);
    }
    if (heights.empty()) continue;
    std::ranges::sort(stack_.begin() + older, stack_.end(), std::greater{},
                      [&](int vertex) { return std::pair(heights[vertex], -vertex); });
  }
}

void redirect(const Replacements& replacements, std::span<const mx::array> users,
              std::span<mx::array* const> roots) {
  const auto replace = [&](mx::array& slot) {
    const auto found = replacements.find(slot.id());
    if (found != replacements.end()) slot = found->second;
  };
  for (const mx::array& user : users) {
    for (mx::array& output : user.outputs()) std::ranges::for_each(output.inputs(), replace);
  }
  for (mx::array* root : roots) replace(*root);
}

}  // namespace strided
