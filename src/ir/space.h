// Index arithmetic: how views, pieces and reductions move a Place, and what they ask of the
// iteration space so that every Place stays affine.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "ir/program.h"
#include "ir/region.h"

namespace strided {

Dims row_major_strides(Words shape);

struct Space {
  Dims extents;  // each 2 or more
  std::vector<bool> reduced;
  Place store;
  int first_reduction = -1;  // the node that chose the reduced axes

  static Space over(const Dims& shape);
  [[nodiscard]] int rank() const { return static_cast<int>(extents.size()); }
  [[nodiscard]] bool reduces() const;
  // Whether a value at `place` is computed once for each row, and no more.
  [[nodiscard]] bool once_for_each_row(const Place& place) const;
};

// Follows places within one space. A method that returns nothing has either left the spaces to
// use instead in `replacements`, or found that no affine place exists.
class Navigator {
 public:
  explicit Navigator(const Space& space) : space_(space) {}

  std::vector<Space> replacements;

  // Each maps a place in a node to the place in its operand.
  static Place unbroadcast(Place place, Words operand_shape);
  static Place untranspose(Place place, Words axes);
  static Place unslice(Place place, Words starts, Words steps);
  std::optional<Place> unwindow(const Place& place, const Dims& strides, int64_t offset,
                                Words operand_shape);
  std::optional<Place> unreshape(const Place& place, Words shape, Words operand_shape);
  // The place that covers `axes` of the operand for each row; its own position on them is ignored.
  std::optional<Place> unreduce(Place place, Words axes, Words operand_shape);

  // Gives one place, along an axis where it has nothing yet, what another has along one of its own.
  static void copy_axis(const Place& from, int axis, Place& to, int to_axis);
  [[nodiscard]] Range range_of(const Place& place, int axis) const;

  // How many of the ascending `boundaries` are at or before all of the place's `axis`.
  std::optional<int> locate(const Place& place, int axis, const Dims& boundaries);

  // Whether the place lies on the items that a slice picks. If so, it becomes a place among them.
  std::optional<bool> enter_slice(Place& place, Words starts, Words steps, Words slice_shape);

 private:
  bool unflatten(Place& place, int64_t start, Dims steps, Words axes, Words shape);
  void choose_reduced_axes(const Place& place, Words axes, Words operand_shape);
  void refine(int axis, int64_t inner_extent);
  void add_piece(int axis, int64_t first, int64_t step, int64_t count);

  const Space& space_;
};

}  // namespace strided
