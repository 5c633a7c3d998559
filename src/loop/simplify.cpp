#include "loop/simplify.h"

#include <algorithm>
#include <cstdlib>
#include <numeric>

namespace strided {
namespace {

Dims pick(const Dims& values, const std::vector<int>& axes) {
  Dims picked;
  picked.reserve(axes.size());
  for (const int axis : axes) picked.push_back(values[axis]);
  return picked;
}

const Operand& largest_operand(const Loop& loop) {
  const Operand* largest = loop.stores.data();
  for (const Operand& load : loop.loads) {
    if (load.buffer != kNoBuffer && loop.items(load) > loop.items(*largest)) largest = &load;
  }
  return *largest;
}

bool continues(const Loop& loop, int outer, int inner) {
  for (int i = 0; i < loop.operand_count(); ++i) {
    const Operand& operand = loop.operand(i);
    if (operand.strides_bytes[outer] != operand.strides_bytes[inner] * loop.extents[inner] ||
        operand.jumps_along(outer) != operand.jumps_along(inner))
      return false;
  }
  return true;
}

}  // namespace

void select_axes(Loop& loop, const std::vector<int>& axes) {
  loop.extents = pick(loop.extents, axes);
  for (int i = 0; i < loop.operand_count(); ++i) {
    Operand& operand = loop.operand(i);
    operand.strides_bytes = pick(operand.strides_bytes, axes);
    if (operand.jumps) operand.jumps->distances = pick(operand.jumps->distances, axes);
  }
}

void drop_unit_axes(Loop& loop) {
  std::vector<int> axes;
  for (int axis = 0; axis < loop.rank(); ++axis) {
    if (loop.extents[axis] != 1) axes.push_back(axis);
  }
  if (std::ssize(axes) == loop.rank()) return;
  loop.kept_rank = static_cast<int>(std::ranges::lower_bound(axes, loop.kept_rank) - axes.begin());
  select_axes(loop, axes);
}

void sort_axes(Loop& loop) {
  const Operand& largest = largest_operand(loop);
  // An axis that the operand does not move along goes outermost.
  const auto distance = [&](int axis) { return static_cast<uint64_t>(largest.distance(axis)) - 1; };
  std::vector<int> axes(loop.rank());
  std::iota(axes.begin(), axes.end(), 0);
  const auto first_reduced = axes.begin() + loop.kept_rank;
  std::ranges::stable_sort(axes.begin(), first_reduced, std::greater{}, distance);
  std::ranges::stable_sort(first_reduced, axes.end(), std::greater{}, distance);
  select_axes(loop, axes);
}

void merge_axes(Loop& loop) {
  for (int inner = 1; inner < loop.rank(); ++inner) {
    if (inner != loop.kept_rank && continues(loop, inner - 1, inner)) {
      loop.extents[inner] *= loop.extents[inner - 1];
      loop.extents[inner - 1] = 1;
    }
  }
  drop_unit_axes(loop);
}

void simplify(Loop& loop) {
  drop_unit_axes(loop);
  sort_axes(loop);
  merge_axes(loop);
}

std::vector<int> axes_by_stride(const Operand& operand) {
  std::vector<int> axes;
  for (int axis = static_cast<int>(operand.strides_bytes.size()) - 1; axis >= 0; --axis) {
    if (operand.moves_along(axis)) axes.push_back(axis);
  }
  std::ranges::stable_sort(axes, {}, [&](int axis) { return operand.distance(axis); });
  return axes;
}

}  // namespace strided
