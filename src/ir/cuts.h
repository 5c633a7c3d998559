// Where to end a region: at a reduction that it cannot hold, or at a value that it would repeat.
#pragma once

#include <vector>

#include "ir/region.h"
#include "ir/space.h"

namespace strided {

// The node to make an input, so that no softmax or norm is torn apart. `refused` does not fit the
// axes that the reduction `first` chose; `first` is negative if there are none.
int cut_for_reduction(const Region& region, int refused, int first);

// A node, and which of its items a part computes.
struct Visit {
  int node;
  Place place;

  bool operator==(const Visit&) const = default;
};

// Finds the values that a program would compute several times over, where MLX computes each once.
class Repeats {
 public:
  explicit Repeats(const Region& region) : nodes_(region.nodes()), computed_(nodes_.size()) {}

  // A part that `joins` the one before it shares the steps of the visits that both make.
  void add_part(const Space& space, std::vector<Visit> visits, bool joins);

  // The nodes nearest the root that are cheaper to store than to compute so often.
  [[nodiscard]] std::vector<int> worth_storing() const;

 private:
  const std::vector<Node>& nodes_;
  std::vector<double> computed_;  // items of each node
  std::vector<Visit> last_visits_;
};

}  // namespace strided
