#include "ir/space.h"

#include <algorithm>
#include <cstdlib>
#include <numeric>

namespace strided {
namespace {

// A strided update splits its axis into one piece for each residue. Past this many, MLX's copy and
// scatter touch each cache line fewer times.
constexpr int64_t kMaxResidues = 8;

}  // namespace

Dims row_major_strides(Words shape) {
  Dims strides(shape.size());
  std::exclusive_scan(shape.rbegin(), shape.rend(), strides.rbegin(), int64_t{1},
                      std::multiplies<int64_t>{});
  return strides;
}

Space Space::over(const Dims& shape) {
  Space space{.store = {.start = Dims(shape.size())}};
  for (int axis = 0; axis < std::ssize(shape); ++axis) {
    if (shape[axis] == 1) continue;
    space.extents.push_back(shape[axis]);
    space.reduced.push_back(false);
    space.store.moves.push_back({axis, 1});
  }
  return space;
}

bool Space::reduces() const { return std::ranges::count(reduced, true) > 0; }

bool Space::once_for_each_row(const Place& place) const {
  const AxisSet axes = place.axes();
  for (int axis = 0; axis < rank(); ++axis) {
    if (has_axis(axes, axis) == reduced[axis]) return false;
  }
  return true;
}

Place Navigator::unbroadcast(Place place, Words operand_shape) {
  const int added = static_cast<int>(place.start.size() - operand_shape.size());
  for (int axis = 0; axis < std::ssize(place.start); ++axis) {
    if (axis < added || operand_shape[axis - added] == 1) place.pin(axis);
  }
  place.start.erase(place.start.begin(), place.start.begin() + added);
  place.each_move([&](Place::Move& move) { move.axis -= added; });
  return place;
}

Place Navigator::untranspose(Place place, Words axes) {
  const Dims start = place.start;
  for (size_t axis = 0; axis < axes.size(); ++axis) place.start[axes[axis]] = start[axis];
  place.each_move([&](Place::Move& move) { move.axis = axes[move.axis]; });
  return place;
}

Place Navigator::unslice(Place place, Words starts, Words steps) {
  for (size_t axis = 0; axis < starts.size(); ++axis) {
    place.start[axis] = starts[axis] + place.start[axis] * steps[axis];
  }
  place.each_move([&](Place::Move& move) { move.step *= steps[move.axis]; });
  return place;
}

void Navigator::copy_axis(const Place& from, int axis, Place& to, int to_axis) {
  to.start[to_axis] = from.start[axis];
  for (size_t i = 0; i < from.moves.size(); ++i) {
    if (from.moves[i].axis == axis) to.moves[i] = {to_axis, from.moves[i].step};
  }
  for (const Place::Jump& jump : from.jumps) {
    if (jump.axis == axis) to.jumps.emplace_back(jump).axis = to_axis;
  }
}

Range Navigator::range_of(const Place& place, int axis) const {
  Range range{place.start[axis], place.start[axis]};
  const auto widen = [&](const Place::Move& move, int64_t extent) {
    if (move.axis == axis)
      (move.step < 0 ? range.lowest : range.highest) += move.step * (extent - 1);
  };
  for (int i = 0; i < space_.rank(); ++i) widen(place.moves[i], space_.extents[i]);
  for (const Place::Jump& jump : place.jumps) widen(jump, jump.extent);
  return range;
}

std::optional<Place> Navigator::unreshape(const Place& place, Words shape, Words operand_shape) {
  return unwindow(place, row_major_strides(shape), 0, operand_shape);
}

std::optional<Place> Navigator::unwindow(const Place& place, const Dims& strides, int64_t offset,
                                         Words operand_shape) {
  Dims steps;
  for (const Place::Move& move : place.moves) {
    steps.push_back(move.step == 0 ? 0 : move.step * strides[move.axis]);
  }
  for (const Place::Jump& jump : place.jumps) steps.push_back(jump.step * strides[jump.axis]);
  std::vector<int32_t> axes(operand_shape.size());
  std::iota(axes.begin(), axes.end(), 0);
  Place result{Dims(axes.size()), std::vector<Place::Move>(place.moves.size()), place.jumps};
  for (Place::Jump& jump : result.jumps) jump.step = 0;
  const int64_t start =
      std::inner_product(strides.begin(), strides.end(), place.start.begin(), offset);
  if (!unflatten(result, start, std::move(steps), axes, operand_shape)) return std::nullopt;
  std::erase_if(result.jumps, [](const Place::Jump& jump) { return jump.step == 0; });
  return result;
}

// Spreads the flat index `start + sum(steps[i] * point[i])` over `axes`, the last one first. That
// is affine only if no sum carries from one axis into the next. The place's jumps follow the
// space's axes.
bool Navigator::unflatten(Place& place, int64_t start, Dims steps, Words axes, Words shape) {
  for (auto axis = axes.rbegin(); axis != axes.rend(); ++axis) {
    const int64_t length = shape[*axis];
    int64_t lowest = start % length;
    int64_t highest = lowest;
    place.start[*axis] = lowest;
    start /= length;
    for (int i = 0; i < std::ssize(steps); ++i) {
      if (steps[i] % length == 0) {
        steps[i] /= length;
        continue;
      }
      Place::Jump* const jump = i < space_.rank() ? nullptr : &place.jumps[i - space_.rank()];
      const int64_t extent = jump == nullptr ? space_.extents[i] : jump->extent;
      const int64_t period = length % steps[i] == 0 ? length / std::abs(steps[i]) : extent;
      if (jump == nullptr && period < extent && extent % period == 0) {
        refine(i, period);
        return false;
      }
      (steps[i] < 0 ? lowest : highest) += steps[i] * (extent - 1);
      (jump == nullptr ? place.moves[i] : *jump) = {*axis, steps[i]};
      steps[i] = 0;
    }
    if (lowest < 0 || highest >= length) return false;
  }
  return true;
}

std::optional<Place> Navigator::unreduce(Place place, Words axes, Words operand_shape) {
  for (const int axis : axes) place.pin(axis);
  if (!space_.reduces()) {
    choose_reduced_axes(place, axes, operand_shape);
    return std::nullopt;
  }
  Dims steps(space_.rank());
  int64_t count = 1;
  for (int axis = space_.rank() - 1; axis >= 0; --axis) {
    if (!space_.reduced[axis]) continue;
    steps[axis] = count;
    count *= space_.extents[axis];
  }
  if (!space_.once_for_each_row(place) || count != volume(operand_shape, axes) ||
      !unflatten(place, 0, std::move(steps), axes, operand_shape)) {
    return std::nullopt;
  }
  return place;
}

// A result that is broadcast back (as in a softmax) is folded over the very axes that it is
// broadcast along. Otherwise the space gains axes.
void Navigator::choose_reduced_axes(const Place& place, Words axes, Words operand_shape) {
  Space space = space_;
  for (int axis = 0; axis < space.rank(); ++axis) space.reduced[axis] = place.moves[axis].step == 0;
  if (!space.reduces()) {
    for (const int axis : axes) {
      if (operand_shape[axis] == 1) continue;
      space.extents.push_back(operand_shape[axis]);
      space.reduced.push_back(true);
      space.store.moves.emplace_back();
    }
  }
  replacements.push_back(std::move(space));
}

std::optional<int> Navigator::locate(const Place& place, int axis, const Dims& boundaries) {
  const auto [lowest, highest] = range_of(place, axis);
  int widest = -1;
  for (int i = 0; i < space_.rank(); ++i) {
    const auto [moved, step] = place.moves[i];
    if (moved != axis) continue;
    if (widest < 0 || std::abs(step) > std::abs(place.moves[widest].step)) widest = i;
  }
  const auto first = std::ranges::upper_bound(boundaries, lowest);
  const auto last = std::ranges::upper_bound(boundaries, highest);
  if (first == last) return static_cast<int>(first - boundaries.begin());
  if (std::ranges::count(place.jumps, axis, &Place::Jump::axis) > 0 || space_.reduced[widest])
    return std::nullopt;

  // Cut the widest move where it first reaches each boundary, and where it has wholly passed it.
  const int64_t extent = space_.extents[widest];
  const int64_t step = std::abs(place.moves[widest].step);
  Dims cuts{0, extent};
  for (auto boundary = first; boundary != last; ++boundary) {
    for (const int64_t edge : {lowest, highest - step * (extent - 1)}) {
      const int64_t cut = std::clamp<int64_t>(ceil_div(*boundary - edge, step), 0, extent);
      cuts.push_back(place.moves[widest].step > 0 ? cut : extent - cut);
    }
  }
  std::ranges::sort(cuts);
  cuts.erase(std::unique(cuts.begin(), cuts.end()), cuts.end());
  for (size_t i = 1; cuts.size() > 2 && i < cuts.size(); ++i) {
    add_piece(widest, cuts[i - 1], 1, cuts[i] - cuts[i - 1]);
  }
  return std::nullopt;
}

std::optional<bool> Navigator::enter_slice(Place& place, Words starts, Words steps,
                                           Words slice_shape) {
  if (std::ranges::count(slice_shape, 0) > 0) return false;
  for (int axis = 0; axis < std::ssize(starts); ++axis) {
    const int64_t step = steps[axis];
    const auto misses = [&](const Place::Jump& jump) {
      return jump.axis == axis && jump.step % step != 0;
    };
    if (std::ranges::any_of(place.jumps, misses)) return std::nullopt;
    // Residues come before ranges, so that interleaved pieces have equal extents.
    for (int i = 0; i < space_.rank(); ++i) {
      if (place.moves[i].axis != axis || place.moves[i].step % step == 0) continue;
      const int64_t period = std::abs(step) / std::gcd(step, place.moves[i].step);
      const int64_t extent = space_.extents[i];
      if (space_.reduced[i] || std::min(period, extent) > kMaxResidues) return std::nullopt;
      for (int64_t first = 0; first < std::min(period, extent); ++first) {
        add_piece(i, first, period, ceil_div(extent - first, period));
      }
      return std::nullopt;
    }
    if ((place.start[axis] - starts[axis]) % step != 0) return false;
    const int64_t end = starts[axis] + step * (slice_shape[axis] - 1);
    const auto side =
        locate(place, axis,
               {std::min<int64_t>(starts[axis], end), std::max<int64_t>(starts[axis], end) + 1});
    if (!side) return std::nullopt;
    if (*side != 1) return false;
  }
  for (size_t axis = 0; axis < starts.size(); ++axis) {
    place.start[axis] = (place.start[axis] - starts[axis]) / steps[axis];
  }
  place.each_move([&](Place::Move& move) { move.step /= steps[move.axis]; });
  return true;
}

void Navigator::refine(int axis, int64_t inner_extent) {
  Space space = space_;
  space.extents.insert(space.extents.begin() + axis + 1, inner_extent);
  space.reduced.insert(space.reduced.begin() + axis + 1, space_.reduced[axis]);
  space.store.moves.insert(space.store.moves.begin() + axis + 1, space_.store.moves[axis]);
  space.extents[axis] /= inner_extent;
  space.store.moves[axis].step *= inner_extent;
  replacements.push_back(std::move(space));
}

void Navigator::add_piece(int axis, int64_t first, int64_t step, int64_t count) {
  Space space = space_;
  Place::Move& move = space.store.moves[axis];
  space.store.start[move.axis] += move.step * first;
  move.step *= step;
  space.extents[axis] = count;
  if (count == 1) {
    space.extents.erase(space.extents.begin() + axis);
    space.reduced.erase(space.reduced.begin() + axis);
    space.store.moves.erase(space.store.moves.begin() + axis);
  }
  replacements.push_back(std::move(space));
}

}  // namespace strided
