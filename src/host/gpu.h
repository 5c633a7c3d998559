// What a GPU must do. metal_device.cpp and cuda_device.cpp each define it; a build links one.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "gpu/batch.h"
#include "gpu/plan/dispatches.h"
#include "mlx/array.h"
#include "mlx/stream.h"

namespace strided::gpu {

namespace mx = mlx::core;

struct BufferBinding {
  const mx::array* array;
  int64_t offset_bytes;  // from the start of the array's buffer
  bool written;
};

// The kernel takes the bindings in slots 0, 1, ... and the arguments in the slot after them.
struct Dispatch {
  const Pipeline& pipeline;
  std::span<const BufferBinding> bindings;
  std::span<const std::byte> arguments;
  GridPart part;
  const BatchLayout* batch = nullptr;  // of the bindings, if the kernel is a batched one
};

Device device_of(const mx::Stream& stream);

// How many pipelines have been given back to the driver.
int64_t pipelines_freed();

// Gives an array a dense row-major buffer on the stream's device.
void allocate(mx::array& array, const mx::Stream& stream);

// How far past the start of a sector the array's buffer starts. For one from `allocate`, that is 0.
int64_t skew_of(const mx::array& array);

// Keeps a buffer that the graph does not know until the work encoded so far is done.
void keep_alive(const mx::array& array, const mx::Stream& stream);

void encode(const Dispatch& dispatch, const mx::Stream& stream);

// Lets the device start on what is encoded, if MLX would keep it waiting. For use inside a node.
void submit(const mx::Stream& stream);

}  // namespace strided::gpu
