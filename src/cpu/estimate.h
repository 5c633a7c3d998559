// How long a kernel takes, closely enough to choose among kernels for the same loop.
#pragma once

#include "cpu/planned_kernel.h"

namespace strided::cpu {

// In cycles for each item of the loop.
struct Estimate {
  double floor;  // if all runs of memory were long, and nothing were staged
  double expected;
};

// Only the first shape of the kernel's grid is read.
Estimate estimate(const Loop& loop, const Kernel& kernel);

}  // namespace strided::cpu
