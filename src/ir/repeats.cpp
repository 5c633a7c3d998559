#include "ir/repeats.h"

#include <algorithm>
#include <limits>

namespace strided {
namespace {

// In cheap steps for each item. So a value with one costly step may be computed three times.
constexpr double kCostlyStepWork = 8;
constexpr double kStoreAndLoadWork = 20;

double own_work(const Node& node) {
  if (reduces(node.kind)) return std::numeric_limits<double>::infinity();
  if (node.kind != NodeKind::Map) return 0;
  return info(node.op).has(kCostly) ? kCostlyStepWork : 1;
}

}  // namespace

void Repeats::add_part(const Space& space, std::vector<Visit> visits, bool joins) {
  if (!joins) last_visits_.clear();
  for (Visit& visit : visits) {
    if (joins && std::ranges::count(last_visits_, visit) > 0) continue;
    double items = 1;
    // A softmax works through its whole row, however few of its items are wanted.
    const bool takes_rows = nodes_[visit.node].kind == NodeKind::Softmax;
    for (int axis = 0; axis < space.rank(); ++axis) {
      if (visit.place.moves[axis].step != 0 || (takes_rows && space.reduced[axis]))
        items *= static_cast<double>(space.extents[axis]);
    }
    computed_[visit.node] += items;
    last_visits_.push_back(std::move(visit));
  }
}

std::vector<int> Repeats::worth_storing() const {
  std::vector<double> work;  // along the longest path to the node
  for (const Node& node : nodes_) {
    double below = 0;
    for (const int arg : node.args) below = std::max(below, work[arg]);
    work.push_back(below + own_work(node));
  }
  std::vector<int> stored;
  std::vector<bool> reached(nodes_.size());
  reached.back() = true;
  for (auto i = static_cast<int>(nodes_.size()) - 1; i >= 0; --i) {
    if (!reached[i]) continue;
    const auto size = static_cast<double>(nodes_[i].size());
    if (computed_[i] > size && (computed_[i] - size) * work[i] > size * kStoreAndLoadWork) {
      stored.push_back(i);
    } else {
      for (const int arg : nodes_[i].args) reached[arg] = true;
    }
  }
  return stored;
}

}  // namespace strided
