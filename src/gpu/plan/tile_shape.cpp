#include "gpu/plan/tile_shape.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <numeric>

namespace strided::gpu {
namespace {

// Round lengths keep their runs aligned.
int64_t quantum_of(int64_t length) {
  return std::max<int64_t>(1, static_cast<int64_t>(std::bit_floor<uint64_t>(length)) / 8);
}

int64_t round_length(int64_t most) { return most / quantum_of(most) * quantum_of(most); }

// Equal pieces leave no short one at the edge.
int64_t even_length(int64_t extent, int64_t most) {
  const int64_t count = ceil_div(extent, round_length(most));
  return ceil_div(extent, count * quantum_of(most)) * quantum_of(most);
}

}  // namespace

Order without_flat_axes(Order order, const Dims& tile) {
  std::erase_if(order, [&](int axis) { return tile[axis] == 1; });
  return order;
}

void TileShape::set(const Dims& extents, const Dims& new_steps, int seam, int64_t overlap) {
  steps = counts = lengths[0] = lengths[1] = new_steps;
  overlap_axis = seam;
  for (int axis = 0; axis < std::ssize(steps); ++axis) {
    const int64_t more = axis == overlap_axis ? overlap : 0;
    counts[axis] = ceil_div(extents[axis] - more, steps[axis]);
    lengths[0][axis] += more;
    lengths[1][axis] = extents[axis] - (counts[axis] - 1) * steps[axis];
  }
}

Dims grow_box(const Dims& extents, const Dims& unit, Dims box, const BoxCost& cost,
              const BoxFits& fits) {
  if (fits(extents)) return extents;
  Dims too_many(box.size(), std::numeric_limits<int64_t>::max());  // units, that do not fit
  for (;;) {
    const double before = cost(box);
    double best_gain = 0;
    int best_axis = -1;
    int64_t best_units = 0;
    for (int axis = static_cast<int>(box.size()) - 1; axis >= 0; --axis) {
      const int64_t length = box[axis];
      const int64_t now = ceil_div(length, unit[axis]);
      const int64_t whole = ceil_div(extents[axis], unit[axis]);
      const int64_t twice = std::bit_ceil<uint64_t>(now + now / 2 + 1);
      const int64_t most = twice < too_many[axis] ? twice : std::midpoint(now, too_many[axis]);
      // A whole axis joins a run to those after it.
      for (const int64_t units : {round_length(most), even_length(whole, most), whole}) {
        if (units <= now || units > whole || units >= too_many[axis]) continue;
        box[axis] = std::min(units * unit[axis], extents[axis]);
        const double growth =
            std::log(static_cast<double>(box[axis]) / static_cast<double>(length));
        const double gain = (before - cost(box)) / growth;
        box[axis] = length;
        if (gain <= best_gain) continue;
        best_gain = gain;
        best_axis = axis;
        best_units = units;
      }
    }
    if (best_axis < 0) return box;
    const int64_t length = box[best_axis];
    box[best_axis] = std::min(best_units * unit[best_axis], extents[best_axis]);
    if (fits(box)) continue;
    box[best_axis] = length;
    too_many[best_axis] = best_units;
  }
}

}  // namespace strided::gpu
