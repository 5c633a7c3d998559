// Finds the quickest way to run a large loop, by timing. That depends on the processor, and on how
// much of the last cache other programs leave. All ways give the same values, but for a NaN's bits.
#pragma once

#include <memory>

#include "cpu/plan/planner.h"
#include "cpu/run/tiles.h"

namespace strided::cpu {

struct Way {
  std::shared_ptr<const Plan> plan;
  Prefetch prefetch;
};

// Runs the loop, and returns the way to run it from then on.
Way run_and_tune(const Loop& loop, const Way& first, const Sizes& sizes, Buffers buffers);

}  // namespace strided::cpu
