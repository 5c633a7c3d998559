// A quick look at a pending graph. Many steps of decoding hold nothing to fuse, and are bound by
// the host, where a walk and the growing of regions would be a tenth of their time.
#pragma once

#include <vector>

#include "fuse/cost.h"
#include "fuse/walk.h"
#include "host/id_map.h"

namespace strided {

// It groups nodes as regions would if they had no limits, keeps no table, and stops at the first
// group that may be worth taking.
class Prescan {
 public:
  bool finds_work(ArrayRefs roots, const Walk::Rules& rules, const CostRule& cost);

  // If it found none: the nodes that something outside the graph holds, the roots among them.
  [[nodiscard]] std::vector<const mx::array*> held() const;
  [[nodiscard]] bool met_collective() const { return met_collective_; }

 private:
  static constexpr int kNoGroup = -1;
  struct Meeting {
    const mx::array* array;
    int group;  // that all its users are in
  };
  struct Shared {
    Meeting first;
    long unseen_uses;
    bool visited = false;
  };

  void meet(const mx::array& array, int group, bool is_root, const Walk::Rules& rules);
  void release(Shared& shared, int group);

  std::vector<Meeting> stack_;
  std::vector<Shared> shared_;
  IdMap numbers_;  // of the shared nodes
  std::vector<Tally> groups_;
  size_t stops_ = 0;  // they come first in `shared_`
  bool met_collective_ = false;
};

}  // namespace strided
