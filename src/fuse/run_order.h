// A pending graph, in the order in which MLX will run it.
#pragma once

#include <vector>

#include "fuse/walk.h"

namespace strided {

// Nodes are known by their position. Siblings run together, so they are one node.
class RunOrder {
 public:
  static constexpr int kOutside = IdMap::kAbsent;

  struct Entry {
    mx::array node;
    std::vector<int> users;  // ascending, each once
    bool is_kept = false;    // it is a root, or something outside the graph holds it
  };

  // Of the rules, it follows `stops` and `admit`.
  RunOrder(ArrayRefs roots, const Walk::Rules& rules);

  [[nodiscard]] int size() const { return static_cast<int>(entries_.size()); }
  [[nodiscard]] Entry& operator[](int position) { return entries_[position]; }
  [[nodiscard]] const Entry& operator[](int position) const { return entries_[position]; }
  [[nodiscard]] int maker_of(const mx::array& array) const { return positions_.find(array.id()); }

 private:
  std::vector<Entry> entries_;
  IdMap positions_;
};

// Of a pending node: it launches nothing, and shares the buffer of its first input.
bool is_view(const mx::array& node);

}  // namespace strided
