// MLX's streams.
#pragma once

#include <functional>

#include "mlx/stream.h"

namespace strided {

namespace mx = mlx::core;

bool uses_gpu(const mx::Stream& stream);

// Whether the calling thread can evaluate on this stream.
bool is_own_stream(const mx::Stream& stream);

struct TaskSize {
  size_t result_bytes = 0;
  size_t nodes = 0;  // of MLX's, that it stands for
};

// After the work that a CPU stream has. MLX keeps a node's inputs until its task has run.
void run_on_stream(const mx::Stream& stream, std::function<void()> task, TaskSize size = {});

}  // namespace strided
