#include "fuse/independent_sets.h"

#include <algorithm>
#include <set>
#include <tuple>
#include <utility>

namespace strided {
namespace {

// Takes the graph apart from its roots. A node is free once all its users are taken, so the nodes
// that are free at one time are independent, and the order of taking shows that there is no cycle.
class Peeler {
 public:
  Peeler(const std::vector<std::vector<int>>& inputs, const std::vector<int>& kinds)
      : inputs_(inputs), kinds_(kinds), users_left_(inputs.size()), of_kind_(inputs.size()) {
    for (size_t node = 0; node < inputs.size(); ++node) {
      for (const int input : inputs[node]) ++users_left_[input];
      if (kinds[node] != kNoKind) ++of_kind_[kinds[node]].left;
    }
    for (int node = 0; node < std::ssize(inputs); ++node) {
      if (users_left_[node] == 0) set_free(node);
    }
  }

  // Empty at the end.
  std::vector<int> next_set() {
    while (!plain_.empty()) {
      const int node = plain_.back();
      plain_.pop_back();
      take(node);
    }
    if (waiting_.empty()) return {};
    Kind& kind = of_kind_[kinds_[-std::get<2>(waiting_.extract(waiting_.begin()).value())]];
    std::vector<int> set = std::exchange(kind.free, {});
    kind.left -= set.size();
    for (const int node : set) take(node);
    std::ranges::sort(set);
    return set;
  }

 private:
  // First a kind that has nothing to wait for. Then the one with the fewest free nodes, and the
  // latest: it is likely a link of a chain, behind which more of the others are.
  using Rank = std::tuple<bool, size_t, int>;

  struct Kind {
    std::vector<int> free;
    size_t left = 0;

    [[nodiscard]] Rank rank() const { return {free.size() < left, free.size(), -free.back()}; }
  };

  void set_free(int node) {
    if (kinds_[node] == kNoKind) return plain_.push_back(node);
    Kind& kind = of_kind_[kinds_[node]];
    if (!kind.free.empty()) waiting_.erase(kind.rank());
    kind.free.push_back(node);
    waiting_.insert(kind.rank());
  }

  void take(int node) {
    for (const int input : inputs_[node]) {
      if (--users_left_[input] == 0) set_free(input);
    }
  }

  const std::vector<std::vector<int>>& inputs_;
  const std::vector<int>& kinds_;
  std::vector<int> users_left_;
  std::vector<Kind> of_kind_;
  std::vector<int> plain_;  // free, and of no kind
  std::set<Rank> waiting_;
};

}  // namespace

std::vector<std::vector<int>> independent_sets(const std::vector<std::vector<int>>& inputs,
                                               const std::vector<int>& kinds) {
  Peeler peeler(inputs, kinds);
  std::vector<std::vector<int>> sets;
  for (std::vector<int> set; !(set = peeler.next_set()).empty();) sets.push_back(set);
  return sets;
}

}  // namespace strided
