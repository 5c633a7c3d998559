// Joins regions into regions with several results, where one kernel then moves fewer bytes.
#pragma once

#include <span>

#include "fuse/walk.h"

namespace strided {

// The graph above `stops` must be held by the roots alone, and must never be differentiated: an
// unused result would get a cotangent of zeros, which is NaN through log(0).
void share_kernels(std::span<mx::array* const> roots, ArrayRefs stops);

}  // namespace strided
