#include "ir/cuts.h"

#include <algorithm>
#include <vector>

namespace strided {
namespace {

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
  if (!writes_memory(nodes[operand].kind)) return leaving;
  const int meeting = where_paths_meet(nodes, operand, leaving);
  return meeting < staying && nodes[meeting].size() <= nodes[operand].size() ? meeting : leaving;
}

}  // namespace strided
