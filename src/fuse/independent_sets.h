// Groups the nodes of a graph by kind, so that it has no cycle once each group is one node.
#pragma once

#include <vector>

namespace strided {

inline constexpr int kNoKind = -1;

// Nodes are numbered in running order, and `inputs[n]` are those that node n reads. Kinds count
// from 0. Each set ascends, and no node of it needs another.
std::vector<std::vector<int>> independent_sets(const std::vector<std::vector<int>>& inputs,
                                               const std::vector<int>& kinds);

}  // namespace strided
