// What MLX's releases declare in different places.
#pragma once

#include <cstdlib>

#include "mlx/scheduler.h"
#include "mlx/utils.h"
#include "mlx/version.h"

#if MLX_VERSION_NUMERIC < 32005
#include "mlx/backend/common/metal_kernel.h"
#else
#include "mlx/backend/common/custom_kernel.h"
#endif

namespace strided {

#if MLX_VERSION_NUMERIC < 32005
using mlx::core::CompileOptions;
#else
using mlx::core::fast::CompileOptions;
#endif

// Before this, vmap writes an update that has no batch axis into the first example alone.
inline constexpr bool kBatchesUpdates = MLX_VERSION_NUMERIC >= 32005;

// From this on, `mx.compile` gives one kernel to chains that read the same array.
inline constexpr bool kCompilesSiblings = MLX_VERSION_NUMERIC >= 33000;

inline bool allows_tf32() {
#if MLX_VERSION_NUMERIC < 32005  // it does not export the function that reads this
  const char* const setting = std::getenv("MLX_ENABLE_TF32");
  return setting == nullptr || std::atoi(setting) != 0;
#else
  return mlx::core::env::enable_tf32();
#endif
}

// Until it is done, it counts towards how far MLX runs ahead of its streams.
#if MLX_VERSION_NUMERIC < 33000
class ActiveTask {
 public:
  explicit ActiveTask(mlx::core::Stream stream) : stream_(stream) {
    mlx::core::scheduler::notify_new_task(stream_);
  }
  void done() const { mlx::core::scheduler::notify_task_completion(stream_); }

 private:
  mlx::core::Stream stream_;
};
#else
using mlx::core::scheduler::ActiveTask;
#endif

using MathMode = decltype(CompileOptions::math_mode);

}  // namespace strided
