// Plans metal/tiles.h and metal/tile_folds.h, for operands that disagree on their order.
#pragma once

#include <optional>

#include "gpu/plan/launch.h"

namespace strided::gpu {

bool wants_tiles(const Loop& map);

// Nothing if the tile's description does not fit the device.
std::optional<Launch> plan_tiles(const Loop& loop, const DeviceLimits& limits,
                                 int64_t segments = 1);

}  // namespace strided::gpu
