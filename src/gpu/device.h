// What a GPU must do. metal_device.cpp and cuda_device.cpp each define it; a build links one.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "mlx/array.h"
#include "mlx/stream.h"
#include "plan/device_limits.h"

namespace strided::gpu {

namespace mx = mlx::core;

enum class Dialect : uint8_t { Metal, Cuda };

inline constexpr const char* kEntryPoint = "strided_kernel";

struct Pipeline {
  void* handle;     // lives as long as the process
  int max_threads;  // in one threadgroup
};

struct Binding {
  const mx::array* array;
  int64_t offset_bytes;  // from the start of the array's buffer
  bool written;
};

// The kernel takes the bindings in slots 0, 1, ... and the arguments in the slot after them.
struct Dispatch {
  Pipeline pipeline;
  std::span<const Binding> bindings;
  std::span<const std::byte> arguments;
  std::array<uint32_t, 3> groups;
  std::array<uint32_t, 2> threads;
};

Dialect dialect();
DeviceLimits limits(const mx::Stream& stream);

// One for each source. Throws std::runtime_error with the compiler's log.
std::vector<Pipeline> build(std::span<const std::string> sources, const mx::Stream& stream);

// Gives an array a dense row-major buffer on the stream's device.
void allocate(mx::array& array, const mx::Stream& stream);

// Keeps a buffer that the graph does not know until the work encoded so far is done.
void keep_alive(const mx::array& array, const mx::Stream& stream);

void encode(const Dispatch& dispatch, const mx::Stream& stream);

}  // namespace strided::gpu
