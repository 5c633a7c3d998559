#include "fuse/prescan.h"

#include "fuse/collectives.h"
#include "host/internals.h"
#include "host/nodes.h"

namespace strided {

inline void Prescan::release(Shared& shared, int group) {
  if (!shared.visited) stack_.push_back({shared.first.array, group});
  shared.visited = true;
}

// A shared node waits until it is known whether all its users are in one group.
inline void Prescan::meet(const mx::array& array, int group, bool is_root,
                          const Walk::Rules& rules) {
  if (!is_pending(array)) return;
  if (!array.siblings().empty() && rules.on_siblings) rules.on_siblings(array, is_root);
  const long uses = use_count(array);
  if (uses == 1 && !is_root) return stack_.push_back({&array, group});
  const int next = static_cast<int>(shared_.size());
  const int number = numbers_.insert(array.id(), next);
  if (number == next) shared_.push_back({{&array, group}, uses});
  Shared& shared = shared_[number];
  if (!is_root) --shared.unseen_uses;
  if (group == kNoGroup || group != shared.first.group) release(shared, kNoGroup);
  if (shared.unseen_uses == 0) release(shared, group);
}

bool Prescan::finds_work(ArrayRefs roots, const Walk::Rules& rules, const CostRule& cost) {
  stack_.clear();
  shared_.clear();
  numbers_.clear();
  groups_.clear();
  met_collective_ = false;
  for (const mx::array* stop : rules.stops) {
    const int next = static_cast<int>(shared_.size());
    if (numbers_.insert(stop->id(), next) == next) shared_.push_back({{stop, kNoGroup}, 0, true});
  }
  stops_ = shared_.size();
  for (const mx::array* root : roots) meet(*root, kNoGroup, true, rules);

  for (size_t waiting = 0; !stack_.empty() || waiting < shared_.size();) {
    if (stack_.empty()) {  // the rest of its uses are in no group that has met it
      release(shared_[waiting++], kNoGroup);
      continue;
    }
    auto [array, group] = stack_.back();
    stack_.pop_back();
    const Meaning* const meaning = look_up(array->primitive());
    if (meaning == nullptr && is_collective(*array)) met_collective_ = true;
    if (rules.admit && !rules.admit(*array)) continue;
    if (group == kNoGroup) {
      group = static_cast<int>(groups_.size());
      groups_.emplace_back();
    }
    // Most nodes are views, which add nothing to their group.
    if (meaning == nullptr || meaning->kind >= NodeKind::Reshape) {
      const Summary summary = summarize(*array);
      if (summary.form == Summary::Opaque) {
        if (cost.opens(summary)) return true;
        group = kNoGroup;
      } else {
        cost.add(groups_[group], summary, static_cast<int>(array->inputs().size()));
        if (cost.most_kernels(groups_[group]) > 0) return true;
      }
    }
    for (const mx::array& input : array->inputs()) meet(input, group, false, rules);
  }
  return false;
}

std::vector<const mx::array*> Prescan::held() const {
  std::vector<const mx::array*> arrays;
  for (size_t i = stops_; i < shared_.size(); ++i) {
    if (shared_[i].unseen_uses > 0) arrays.push_back(shared_[i].first.array);
  }
  return arrays;
}

}  // namespace strided
