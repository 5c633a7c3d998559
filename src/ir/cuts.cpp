#include "ir/cuts.h"

#include <algorithm>
#include <limits>

namespace strided {
namespace {

// In cheap steps for each item. So a value with one costly step may be computed three times.
constexpr double kCostlyStepWork = 8;
constexpr double kStoreAndLoadWork = 20;

double own_work(const Node& node) {
  if (reduces(node.kind)) return std::numeric_limits<double>::infinity();
  if (node.kind == NodeKind::RandomBits) return kStoreAndLoadWork;
  if (node.kind != NodeKind::Map) return 0;
  const double parts = node.dtype.meaning == Dtype::Complex ? 2 : 1;
  return parts * (info(node.op).has(kCostly) ? kCostlyStepWork : 1);
}

std::vector<bool> computed_from(const std::vector<Node>& nodes, int source) {
  std::vector<bool> reached(nodes.size());
  reached[source] = true;
  for (int i = source + 1; i < std::ssize(nodes); ++i) {
    reached[i] = std::ranges::any_of(nodes[i].args, [&](int arg) { return reached[arg]; });
  }
  return reached;
}

// The first node from `earliest` on that all paths from `source` to the root pass through.
int where_paths_meet(const std::vector<Node>& nodes, int source, int earliest) {
  std::vector<int> last_user(nodes.size());
  for (int i = 0; i < std::ssize(nodes); ++i) {
    for (const int arg : nodes[i].args) last_user[arg] = i;
  }
  const std::vector<bool> reached = computed_from(nodes, source);
  int meeting = earliest;
  for (int i = source; i < meeting; ++i) {
    if (reached[i]) meeting = std::max(meeting, last_user[i]);
  }
  return meeting;
}

}  // namespace

int cut_for_reduction(const Region& region, int refused, int first) {
  const std::vector<Node>& nodes = region.nodes();
  // Of two reductions in a row, the one nearer the root stays.
  const bool follows = first >= 0 && first < refused && computed_from(nodes, first)[refused];
  const int leaving = follows ? first : refused;
  const int staying = follows ? refused : first;

  // A computed operand with other users would have to be stored. What they make is stored instead.
  const int operand = nodes[leaving].args[0];
  if (!writes_memory(nodes[operand].kind) || nodes[operand].kind == NodeKind::Arange)
    return leaving;
  const int meeting = where_paths_meet(nodes, operand, leaving);
  return meeting < staying && nodes[meeting].size() <= nodes[operand].size() ? meeting : leaving;
}

void Repeats::add_part(const Space& space, std::vector<Visit> visits, bool joins) {
  if (!joins) last_visits_.clear();
  for (Visit& visit : visits) {
    if (joins && std::ranges::count(last_visits_, visit) > 0) continue;
    double items = 1;
    const AxisSet axes = visit.place.axes();
    // A softmax or a scan works through its whole row, however few of its items are wanted.
    const bool takes_rows = keeps_rows(nodes_[visit.node].kind);
    for (int axis = 0; axis < space.rank(); ++axis) {
      if (has_axis(axes, axis) || (takes_rows && space.reduced[axis]))
        items *= static_cast<double>(space.extents[axis]);
    }
    computed_[visit.node] += items;
    last_visits_.push_back(std::move(visit));
  }
}

std::vector<int> Repeats::worth_storing() const {
  std::vector<double> work;  // along the longest path of repeated nodes
  for (const Node& node : nodes_) {
    double below = 0;
    for (const int arg : node.args) below = std::max(below, work[arg]);
    const bool repeats = computed_[work.size()] > static_cast<double>(node.size());
    work.push_back(repeats ? below + own_work(node) : 0);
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
