// The bounded cache of the kernels that have been built for a device.
#pragma once

#include <cstdint>
#include <stdexcept>
#include <vector>

#include "gpu/device.h"

namespace strided::gpu {

// One for each source. Those that are new are built together, after the dialect's prelude and
// metal/arithmetic.h, and with the files that they include. Throws with the compiler's log.
std::vector<Pipeline> pipelines_for(const std::vector<Source>& sources, const Device& device);

// For kernels that will probably be wanted. The device must have a `compile_ahead`.
void compile_ahead(const std::vector<Source>& sources, const Device& device);

int64_t pipelines_built();

inline std::runtime_error too_few_threads() {
  return std::runtime_error(
      "[mlx_strided] a pipeline must allow 32 threads in a group, got fewer.");
}

}  // namespace strided::gpu
