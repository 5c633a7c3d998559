// Writes the arguments of a kernel that works in tiles.
#pragma once

#include <cstdint>

#include "plan/gpu_plan.h"
#include "plan/tiling.h"

namespace strided {

GpuLaunch launch_tiles(const Loop& loop, const Tiling& tiling, int threads, bool force_wide,
                       int64_t shares, int64_t share_items);

}  // namespace strided
