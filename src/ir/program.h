// A compiled region: loops over logical coordinates. Strides come later, at evaluation.
#pragma once

#include <cstdint>
#include <functional>
#include <numeric>
#include <optional>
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

// A bit for each axis of an iteration space. Each has 2 items or more, so there are under 64.
using AxisSet = uint64_t;
constexpr bool has_axis(AxisSet axes, int axis) { return (axes >> axis & 1) != 0; }

struct Range {
  int64_t lowest;
  int64_t highest;

  bool operator==(const Range&) const = default;
};

// Which item of an array each point of an iteration space names.
struct Place {
  struct Move {
    int axis = -1;  // of the array; none if step is 0
    int64_t step = 0;

    bool operator==(const Move&) const = default;
  };
  // A move whose coordinate is computed.
  struct Jump : Move {
    int value;  // an I32 step, in [0, extent)
    int64_t extent;
    AxisSet along;  // that the value varies along

    bool operator==(const Jump&) const = default;
  };
  Dims start;               // for each axis of the array
  std::vector<Move> moves;  // for each axis of the iteration space
  std::vector<Jump> jumps;

  // Of the iteration space: those that the item changes along.
  [[nodiscard]] AxisSet axes() const;
  // Stays at 0 along one of the array's axes.
  void pin(int axis);
  // Calls `visit` with each move and jump that moves.
  void each_move(auto visit) {
    for (Move& move : moves) {
      if (move.step != 0) visit(move);
    }
    for (Jump& jump : jumps) visit(jump);
  }
  bool operator==(const Place&) const = default;
};

// A load from this input reads no memory. Its value, a U32, is its one coordinate.
inline constexpr int kCoordinate = -1;
// A load from this input reads what earlier parts have stored.
inline constexpr int kResult = -2;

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

  // How the one store is made, if it goes by users' indices.
  struct Scatter {
    Op op;          // joins the new item to the old one, or is kAssign
    int condition;  // a U8 step; where it is 0, nothing is stored
    bool collides;  // two items may land on one
  };
  std::optional<Scatter> scatter;

  // Returns its step.
  int add_load(const Load& load);
  [[nodiscard]] bool has_jumps() const;
  // Within the limits of a body, whatever binding and planning make of it.
  [[nodiscard]] bool fits() const;
};

struct Program {
  // What the stores address: the result's shape or, under a final reshape, its operand's.
  Dims store_shape;
  // The axes that the result may not be broadcast along, even if no load moves along them.
  std::vector<bool> written_out;
  bool reshaped = false;  // the stores are then row-major
  bool has_masks = false;
  std::vector<Part> parts;  // none if the result is empty
  size_t base_parts = 0;    // they fill the result, and any others update it
};

}  // namespace strided
