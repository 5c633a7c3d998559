// A body bound to memory: what every back end is asked to run.
#pragma once

#include <cstdint>
#include <cstdlib>
#include <optional>
#include <vector>

#include "ir/body.h"
#include "ir/program.h"

namespace strided {

// A load from this buffer reads no memory. Its value, a U32, is its own offset.
inline constexpr int kNoBuffer = -1;

// What is known of the offsets that a Gather or a Scatter step adds to an operand's.
struct Jumps {
  Dims distances;  // for each axis, how far they typically move; 0 if they are the same along it
  Range reach{};
  int64_t alignment = 0;  // divides them all
  bool collides = false;  // two elements may be stored in one item

  bool operator==(const Jumps&) const = default;
};

// The item at coordinates c is at offset_bytes + sum(c[i] * strides_bytes[i]) in its buffer.
// Strides may be negative, zero or overlapping, and items need not be aligned.
struct Operand {
  int buffer;  // operands that share memory have the same number
  Type type;
  int64_t offset_bytes;
  Dims strides_bytes;
  std::optional<Jumps> jumps;

  [[nodiscard]] bool jumps_along(int axis) const { return jumps && jumps->distances[axis] != 0; }
  // About how far apart its items are along an axis.
  [[nodiscard]] int64_t distance(int axis) const {
    return jumps_along(axis) ? std::max(jumps->distances[axis], std::abs(strides_bytes[axis]))
                             : std::abs(strides_bytes[axis]);
  }
  [[nodiscard]] bool moves_along(int axis) const { return distance(axis) != 0; }
  bool operator==(const Operand&) const = default;
};

// Distinct items that an operand touches over a box of coordinates, overlaps aside.
int64_t items_in(const Dims& box, const Operand& operand);

// Runs `body` at every coordinate. No extent is 0, and there may be no axes.
//
// The axes from `kept_rank` on are reduced; only a body that reduces needs any. A *row* is what one
// kept coordinate selects. A Reduce step has one value for each row, and may feed further steps,
// further reductions among them. A store has stride 0 on all reduced axes (one item for each row),
// or writes one item for each element.
//
// A store overlaps a load only if it writes each element, and each load from its buffer has the
// store's offset, strides, jumps and item size. All of an element is read before any of it is
// written.
struct Loop {
  Dims extents;
  int kept_rank = 0;
  std::vector<Operand> loads;
  std::vector<Operand> stores;
  Body body;

  [[nodiscard]] int rank() const { return static_cast<int>(extents.size()); }
  [[nodiscard]] int64_t kept_size() const { return volume(extents, 0, kept_rank); }
  [[nodiscard]] int64_t reduced_size() const { return volume(extents, kept_rank, rank()); }
  [[nodiscard]] int64_t size() const { return volume(extents); }
  [[nodiscard]] int operand_count() const { return static_cast<int>(loads.size() + stores.size()); }
  // Loads are numbered first, then stores.
  [[nodiscard]] const Operand& operand(int i) const {
    return i < std::ssize(loads) ? loads[i] : stores[i - loads.size()];
  }
  [[nodiscard]] Operand& operand(int i) {
    return i < std::ssize(loads) ? loads[i] : stores[i - loads.size()];
  }
  [[nodiscard]] bool varies_within_row(const Operand& operand) const;
  [[nodiscard]] int64_t items(const Operand& operand) const { return items_in(extents, operand); }
  // Of memory, so a position has none.
  [[nodiscard]] int64_t bytes(const Operand& operand) const {
    return operand.buffer == kNoBuffer ? 0 : items(operand) * item_bytes(operand.type);
  }
  // Each item of each operand, once. An operand counts for at most 2^53 bytes, so sums have room.
  [[nodiscard]] int64_t moved_bytes() const;
  // Whether running it twice would differ from running it once.
  [[nodiscard]] bool is_in_place() const;
  [[nodiscard]] bool has_rows() const { return kept_rank < rank() || body.reduces(); }
  [[nodiscard]] bool is_indexed() const;
  [[nodiscard]] bool collides() const { return stores[0].jumps && stores[0].jumps->collides; }
};

// The bytes that an operand can touch: [begin, end) of its buffer.
struct Span {
  int64_t begin;
  int64_t end;
};
Span span_of(const Operand& operand, const Dims& extents);

// When each step can run in a loop that reduces.
struct Schedule {
  // The passes over a row that come before the step's value is known. A Reduce step of pass p
  // (from 1) folds during that pass.
  std::vector<int> pass;
  std::vector<bool> per_element;  // false: one value serves the whole row
  int passes = 0;                 // that fold
  // The pass that stores an item for each element, or 0: the last that folds, or one more. No pass
  // follows it, so a store may overlap a load.
  int store_pass = 0;

  [[nodiscard]] int walks() const { return std::max(passes, store_pass); }
};
Schedule schedule(const Loop& loop);

// Which steps a pass computes, counted from 1. Those of earlier passes' folds are known.
std::vector<bool> steps_of_pass(const Loop& loop, const Schedule& when, int pass);

}  // namespace strided
