// The scatters whose every item can be computed by itself, so that they need no second loop.
#pragma once

#include <optional>

#include "ir/program.h"
#include "ir/region.h"

namespace strided {

// At most one update lands on each item, and its coordinates say which: there is one for each row,
// or one of the indices counts up.
bool is_compared(const std::vector<Node>& nodes, int scatter);
// The index that counts up, if any.
std::optional<size_t> counting_index(const std::vector<Node>& nodes, const Indexing& indexing);

// The gradient of `as_strided`: a sum over the windows that hold an item. The base is cut into
// digits, such that windows overlap only within one.
struct OverlapAdd {
  struct Axis {
    int number;  // of the windows' shape
    int64_t stride;
    int64_t extent;
    int64_t candidates;  // coordinates along it that one item may have
  };
  struct Digit {
    int64_t offset;
    std::vector<Axis> axes;  // the longest stride first
  };
  const Node* windows;
  std::vector<int32_t> lengths;  // of the digits, outermost first
  std::vector<Digit> digits;
};
std::optional<OverlapAdd> as_overlap_add(const std::vector<Node>& nodes, int scatter);

}  // namespace strided
