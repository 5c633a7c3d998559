// The text of a kernel: the files of metal/, with what a launch's plan adds.
#pragma once

#include <string>

#include "gpu/device.h"
#include "plan/gpu_plan.h"

namespace strided::gpu {

// Only the generated pieces, which are short and tell kernels apart.
struct Specialisation {
  std::string declarations;
  std::string steps;
  std::string entry_point;
};

Specialisation specialise(const GpuLaunch& launch, Dialect dialect);

std::string kernel_source(const GpuLaunch& launch, const Specialisation& pieces, Dialect dialect);

// From an entry point's arguments, in `slot`, to the address space of its threadgroup memory. It
// names `args`, `group` and `place`.
std::string entry_point_middle(int slot, Dialect dialect);

}  // namespace strided::gpu
