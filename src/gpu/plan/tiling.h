// Chooses a GPU tile for a loop, by what its runs of memory cost.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "gpu/plan/tile_lines.h"
#include "gpu/plan/tile_storage.h"

namespace strided::gpu {

struct GpuTiling {
  TileShape tile;
  Dims block;        // of tiles that run together, in items
  Order grid_order;  // every axis
  Order row_order;   // the kept axes of a loop that reduces
  std::vector<Staging> stagings;
  std::vector<Column> columns;
  Lines lines;
  double cost = 0;  // beyond the bytes that are moved, in bytes of a dense copy
  int batch = 1;
  bool whole_rows = false;
  int64_t totals_bytes = 0;  // at the start of threadgroup memory
  int64_t threadgroup_bytes = 0;
  bool any_layout = false;  // the kernel is built for boxes of the loop's own rank
};

bool can_stage(const Loop& loop, const Operand& load);

// At most `max_stages` loads are staged. Nothing if not even the smallest tile fits.
std::optional<GpuTiling> choose_tiling(const Loop& loop, const DeviceLimits& limits,
                                       int64_t segments, size_t max_stages);

// In tile_launch.cpp.
Launch launch_tiles(const Loop& loop, const GpuTiling& tiling, const DeviceLimits& limits,
                    int64_t segments);

}  // namespace strided::gpu
