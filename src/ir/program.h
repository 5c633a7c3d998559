// A compiled region: loops over logical coordinates. Strides come later, at evaluation.
#pragma once

#include <cstdint>
#include <functional>
#include <numeric>
#include <span>
#include <vector>

#include "ir/body.h"

namespace strided {

using Dims = std::vector<int64_t>;

constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }

// The items of a box: along the axes [first, last), along some listed axes, or in all.
inline int64_t volume(const Dims& box, int first, int last) {
  return std::reduce(box.begin() + first, box.begin() + last, int64_t{1}, std::multiplies{});
}
int64_t volume(const auto& box, std::span<const int> axes) {
  int64_t items = 1;
  for (const int axis : axes) items *= box[axis];
  return items;
}
inline int64_t volume(const Dims& box) { return volume(box, 0, static_cast<int>(box.size())); }

// Which item of an array each point of an iteration space names.
struct Place {
  struct Move {
    int axis = -1;  // of the array; none if step is 0
    int64_t step = 0;

    bool operator==(const Move&) const = default;
  };
  Dims start;               // for each axis of the array
  std::vector<Move> moves;  // for each axis of the iteration space

  bool operator==(const Place&) const = default;
};

// A load from this input reads no memory. Its value, a U32, is its one coordinate.
inline constexpr int kCoordinate = -1;

struct Load {
  int input;
  Type type;
  Place place;

  bool operator==(const Load&) const = default;
};

// One iteration space, which fills some of the result.
struct Part {
  Dims extents;  // each 2 or more
  std::vector<bool> reduced;
  std::vector<Load> loads;
  std::vector<Place> stores;  // one for each result; or several, for the pieces of a lone result
  Body body;
};

struct Program {
  // What the stores address: the result's shape or, under a final reshape, its operand's.
  Dims store_shape;
  // The axes that the result may not be broadcast along, even if no load moves along them.
  std::vector<bool> written_out;
  bool reshaped = false;    // the stores are then row-major
  std::vector<Part> parts;  // none if the result is empty
};

}  // namespace strided
