// Plans metal/reduce.h, whose lanes share the items of a row.
#pragma once

#include "gpu/plan/launch.h"

namespace strided::gpu {

// Whether the kernel would leave some operand's sectors mostly unused.
bool wants_tile_folds(const Loop& loop, const DeviceLimits& limits);

// Each row is split into `segments`, as SegmentedRows::partial expects.
Launch plan_reduce(const Loop& loop, const DeviceLimits& limits, int64_t segments);

}  // namespace strided::gpu
