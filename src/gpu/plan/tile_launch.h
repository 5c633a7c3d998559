// Writes the arguments of a kernel that works in tiles.
#pragma once

#include <cstdint>

#include "gpu/plan/tiling.h"

namespace strided::gpu {

Launch launch_tiles(const Loop& loop, const GpuTiling& tiling, int threads, bool force_wide,
                    int64_t segments);

}  // namespace strided::gpu
