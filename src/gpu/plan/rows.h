// Plans metal/rows.h, for maps whose operands agree on the inner axis.
#pragma once

#include "gpu/plan/launch.h"

namespace strided::gpu {

// The longest run that the kernel can use.
int rows_run(const Loop& loop, const DeviceLimits& limits = {});

Launch plan_rows(const Loop& loop, const DeviceLimits& limits);

}  // namespace strided::gpu
