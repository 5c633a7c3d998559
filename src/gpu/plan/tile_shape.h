// The extents of a GPU tile, and of the blocks that tiles are run in.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <vector>

#include "loop/loop.h"

namespace strided::gpu {

using Order = std::vector<int>;  // axes, the innermost first

Order without_flat_axes(Order order, const Dims& tile);

// Tiles start `steps` apart. On one axis they may be longer than that, and overlap.
struct TileShape {
  // Keeps its memory, since the planner tries hundreds of tiles.
  void set(const Dims& extents, const Dims& new_steps, int seam = -1, int64_t overlap = 0);

  Dims steps;
  Dims counts;
  std::array<Dims, 2> lengths;  // of most tiles, and of the last on each axis
  int overlap_axis = -1;
};

using BoxCost = std::function<double(const Dims&)>;
using BoxFits = std::function<bool(const Dims&)>;

// Grows `box` for as long as it fits, each time along the axis that saves the most for the room
// that it takes. Its lengths are multiples of `unit`, unless they are whole extents.
Dims grow_box(const Dims& extents, const Dims& unit, Dims box, const BoxCost& cost,
              const BoxFits& fits);

}  // namespace strided::gpu
