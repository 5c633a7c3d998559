// MLX's streams.
#pragma once

#include <functional>

#include "mlx/stream.h"

namespace strided {

namespace mx = mlx::core;

bool uses_gpu(const mx::Stream& stream);

// Whether the calling thread can evaluate on this stream.
bool is_own_stream(const mx::Stream& stream);

// After the work that a CPU stream has. MLX keeps a node's inputs until its task has run.
// `held_bytes` are those of the task's results.
void run_on_stream(const mx::Stream& stream, std::function<void()> task, size_t held_bytes = 0);

}  // namespace strided
