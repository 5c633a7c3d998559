// Chooses a GPU's kernels for a loop.
#pragma once

#include <cstdint>
#include <vector>

#include "gpu/plan/launch.h"
#include "gpu/plan/segments.h"
#include "loop/kernel_kind.h"

namespace strided::gpu {

struct Plan {
  KernelKind kind{};
  std::vector<Launch> launches;
  int64_t scratch_bytes = 0;

  [[nodiscard]] PlanSummary summary(const DeviceLimits& limits) const;
};

// `loop` is simplified. Throws std::invalid_argument if its arguments cannot fit the device.
Plan plan_for_gpu(const Loop& loop, const DeviceLimits& limits, const Overrides& overrides);

}  // namespace strided::gpu
