// Shares a body's steps out among the block programs of a plan.
#pragma once

#include <memory>

#include "cpu/plan/plan.h"

namespace strided::cpu {

// What holds for a loop however it is tiled.
struct Traits {
  Schedule order;
  int walks;      // over each element
  int64_t work;   // as in Plan
  bool uncached;  // as in TilingRequest
  bool streams;
  bool fetches;  // until timing shows otherwise
  int64_t core_cache_bytes;
};

// Null if it does not fit in scratch. `extents` are the loop's or, for a plan that is quick to
// build and only to estimate, one tile's.
std::unique_ptr<const Plan> build_plan(const Loop& loop, const Traits& traits, CpuTiling tiling,
                                       const Dims& extents);

}  // namespace strided::cpu
