// Finds the values that a program would compute several times over, where MLX computes each once.
#pragma once

#include <vector>

#include "ir/program.h"
#include "ir/region.h"
#include "ir/space.h"

namespace strided {

// A node, and which of its items a part computes.
struct Visit {
  int node;
  Place place;

  bool operator==(const Visit&) const = default;
};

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
