// How long a plan takes, closely enough to choose among plans for the same loop.
#pragma once

#include "cpu/plan/plan.h"

namespace strided::cpu {

// In cycles for each item of the loop.
struct Estimate {
  double floor;  // if all runs of memory were long, and nothing were staged
  double expected;
};

// Only the first shape of the plan's grid is read.
Estimate estimate(const Loop& loop, const Plan& plan);

}  // namespace strided::cpu
