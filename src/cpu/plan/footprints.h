// What is prefetched for each tile.
#pragma once

#include <cstdint>
#include <vector>

#include "cpu/plan/grid.h"

namespace strided::cpu {

// The memory that one tile of some operands covers: a run at each coordinate of `axes`.
struct Footprint {
  struct Axis {
    int64_t extent;
    int64_t stride_bytes;
  };
  Address start;
  int64_t run_bytes;
  std::vector<Axis> axes;  // innermost first
};

struct Footprints {
  std::vector<Footprint> each;
  int64_t bytes = 0;
};

// For each tile shape. `skipped` says which operands are not to be fetched.
std::vector<Footprints> plan_footprints(const Loop& loop, const Grid& grid,
                                        const std::vector<bool>& skipped);

// Zen 5 drops more of the prefetches that stop at L2, and Emerald Rapids is quicker with those.
enum class Prefetch : uint8_t { None, ToSecondLevel, ToFirstLevel };
inline constexpr int kPrefetchCount = 3;

}  // namespace strided::cpu
