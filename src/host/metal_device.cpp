// host/gpu.h on MLX's own Metal device and command encoders.
#include <bit>
#include <functional>
#include <limits>
#include <stdexcept>

#include "host/gpu.h"
#include "host/releases.h"
#include "mlx/allocator.h"
#include "mlx/backend/metal/device.h"

namespace strided::gpu {
namespace {

// MLX caches libraries by name alone, for the whole process.
std::string library_name(const std::string& source) {
  return "mlx_strided_" + std::to_string(source.size()) + "_" +
         std::to_string(std::hash<std::string>{}(source));
}

// Metal drops the high bits of an axis's thread count, which would leave results unwritten.
void check_axis(uint64_t groups, uint64_t threads) {
  if (groups * threads > std::numeric_limits<uint32_t>::max()) {
    throw std::runtime_error("[mlx_strided] a Metal grid axis must hold under 2^32 threads, got " +
                             std::to_string(groups * threads) + ".");
  }
}

// The encoder learns its barriers and fences from which arrays are inputs and which are outputs.
void bind_slot(mx::metal::CommandEncoder& encoder, const BufferBinding& binding, int slot) {
  mx::array array = *binding.array;
  const int64_t offset = binding.offset_bytes - array.offset();  // the encoder adds it back
  if (array.buffer().ptr() == nullptr) {
    encoder.set_bytes(uint64_t{0}, slot);  // an empty array has no buffer, and a slot needs one
  } else if (binding.written) {
    encoder.set_output_array(array, slot, offset);
  } else {
    encoder.set_input_array(array, slot, offset);
  }
}

Pipeline build_one(const Source& source, const mx::Stream& stream) {
  auto& device = mx::metal::device(stream.device);
  CompileOptions options;
  options.math_mode = MathMode::Safe;
  auto* library =
      device.get_library(library_name(source.text), options, [&] { return source.text; });
  auto* state = device.get_kernel(source.name, library);
  if (state->threadExecutionWidth() != kSimdWidth) {
    throw std::runtime_error("[mlx_strided] a SIMD group must have " + std::to_string(kSimdWidth) +
                             " threads, got " + std::to_string(state->threadExecutionWidth()) +
                             ".");
  }
  // A kernel that needs many registers gets a limit such as 448; plans use powers of two.
  return {state, static_cast<int>(std::bit_floor(state->maxTotalThreadsPerThreadgroup()))};
}

}  // namespace

Device device_of(const mx::Stream& stream) {
  // One at a time, since MLX holds a lock while it compiles.
  const auto build = [stream](std::span<const Source> sources) {
    std::vector<Pipeline> pipelines;
    for (const Source& source : sources) pipelines.push_back(build_one(source, stream));
    return pipelines;
  };
  // The default limits are within those of every Apple GPU from the M1 on.
  return {stream.device.index, kMetal, DeviceLimits{}, build};
}

// MLX's Metal allocator throws when it fails.
void allocate(mx::array& array, const mx::Stream&) {
  array.set_data(mx::allocator::malloc(array.nbytes()));
}

// MLX sets no fence for a temporary, so no array of the graph may share its buffer.
void keep_alive(const mx::array& array, const mx::Stream& stream) {
  mx::metal::get_command_encoder(stream).add_temporary(array);
}

void encode(const Dispatch& dispatch, const mx::Stream& stream) {
  const MTL::Size groups(dispatch.groups[0], dispatch.groups[1], dispatch.groups[2]);
  const MTL::Size threads(dispatch.threads[0], dispatch.threads[1], 1);
  if (groups.width == 0 || groups.height == 0 || groups.depth == 0) return;
  check_axis(groups.width, threads.width);
  check_axis(groups.height, threads.height);

  auto& encoder = mx::metal::get_command_encoder(stream);
  encoder.set_compute_pipeline_state(
      static_cast<MTL::ComputePipelineState*>(dispatch.pipeline.handle));
  int slot = 0;
  for (const BufferBinding& binding : dispatch.bindings) bind_slot(encoder, binding, slot++);
  encoder.set_bytes(dispatch.arguments.data(), static_cast<int>(dispatch.arguments.size()), slot);
  encoder.dispatch_threadgroups(groups, threads);
}

}  // namespace strided::gpu
