// Shares a body's steps out among the sweeps of a kernel.
#pragma once

#include <memory>

#include "cpu/planned_kernel.h"

namespace strided::cpu {

// What holds for a loop however it is tiled.
struct Traits {
  Schedule order;
  int walks;     // over each element
  int64_t work;  // as in Kernel
  bool streams;
  bool fetches;
};

// Null if it does not fit in scratch. `extents` are the loop's or, for a kernel that is quick to
// build and only to estimate, one tile's.
std::shared_ptr<const Kernel> build_kernel(const Loop& loop, const Traits& traits, Tiling tiling,
                                           const Dims& extents);

}  // namespace strided::cpu
