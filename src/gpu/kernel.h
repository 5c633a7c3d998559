// The GPU back end: plans a loop, builds its kernels once, and encodes them on MLX's stream.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

#include "gpu/device.h"
#include "mlx/array.h"
#include "mlx/stream.h"
#include "plan/kernel_kind.h"
#include "plan/loop.h"

namespace strided::gpu {

namespace mx = mlx::core;

// A planned and built loop. It holds no buffers, so it can be cached.
struct Kernel;

// `loop` is simplified. Throws, with the compiler's log, if the device rejects a kernel.
std::shared_ptr<const Kernel> prepare(const Loop& loop, const Overrides& overrides,
                                      const mx::Stream& stream);
KernelKind kind(const Kernel& kernel);

// Plans, but builds nothing.
PlanSummary summarize(const Loop& loop, const Overrides& overrides, const mx::Stream& stream);

// Buffers are numbered as the inputs, then the output.
void run(std::span<const std::shared_ptr<const Kernel>> kernels,
         const std::vector<mx::array>& inputs, const mx::array& output, const mx::Stream& stream);

struct Recipe {
  std::string identity;
  std::function<std::string()> source;
};

// One for each recipe. Those with an identity that it has not met are built together.
std::vector<Pipeline> cached_pipelines(const std::vector<Recipe>& recipes,
                                       const mx::Stream& stream);
std::runtime_error too_few_threads();

int64_t pipelines_built();

}  // namespace strided::gpu
