// Writes the arguments of a kernel that works in tiles; metal/tile_sweeps.h reads them.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "plan/gpu_plan.h"
#include "plan/tile_shape.h"

namespace strided {

struct Tiling {
  Dims tile;
  std::vector<int> staged;    // loads
  std::vector<Sweep> sweeps;  // the final one, then one for each staged load
  Order grid_order;
  int64_t room;  // the items that the kernel has storage for
  int max_steps;
  int batch;
  int items_in_thread;  // of the final sweep's patch
};

// Nothing if the guard needs too many bits.
std::optional<GpuLaunch> launch_tiles(const Loop& loop, const Tiling& tiling,
                                      const DeviceLimits& limits, bool force_wide, int64_t shares,
                                      int64_t share_items);

}  // namespace strided
