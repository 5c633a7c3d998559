// host/gpu.h on MLX's own Metal device and command encoders.
#include <atomic>
#include <bit>
#include <functional>
#include <future>
#include <memory>
#include <stdexcept>
#include <unordered_map>

#include "host/gpu.h"
#include "host/releases.h"
#include "mlx/allocator.h"
#include "mlx/backend/metal/device.h"

namespace strided::gpu {
namespace {

constinit std::atomic<int64_t> freed = 0;

// MLX caches libraries by name alone, for the whole process.
std::string library_name(const std::string& source) {
  return "mlx_strided_" + std::to_string(source.size()) + "_" +
         std::to_string(std::hash<std::string>{}(source));
}

// Null if the stream is another thread's.
mx::metal::CommandEncoder* find_encoder(const mx::Stream& stream) {
  try {
    return &mx::metal::get_command_encoder(stream);
  } catch (const std::runtime_error&) {
    return nullptr;
  }
}

// A queue blocks its thread at 64 unfinished command buffers, and ours may be waiting for work that
// this thread has encoded on another stream. A stream that any thread can find is left alone, since
// one may be using it.
void commit_other_streams(const mx::Stream& stream) {
  for (const mx::Stream& other : mx::get_streams()) {
    if (other == stream || other.device != stream.device) continue;
    mx::metal::CommandEncoder* const encoder = find_encoder(other);
    if (encoder == nullptr || std::async(std::launch::async, find_encoder, other).get() != nullptr)
      continue;
    encoder->end_encoding();
    encoder->commit();
  }
}

// MLX's eval reads which command buffer is current before a node runs. Unless the encoder then asks
// for a commit, it adds a handler to that one, which Metal forbids once it is committed. The
// encoder asks when its arrays are large, so it is shown one that claims to be.
void commit(mx::metal::CommandEncoder& encoder) {
  static const mx::array* const vast = [] {
    auto* array = new mx::array({1}, mx::uint8, nullptr, {});
    array->set_data(mx::allocator::malloc(1), size_t{1} << 52, {1}, {true, true, true});
    return array;
  }();
  encoder.end_encoding();
  encoder.commit();
  encoder.set_input_array(*vast, 0);
}

// MLX commits only between nodes, and by the size of their arrays, which says little of the work
// in a broadcast or a matrix product.
void make_room(mx::metal::CommandEncoder& encoder, double share, const mx::Stream& stream) {
  struct Filled {
    const void* command_buffer;
    double share;
  };
  thread_local std::unordered_map<int, Filled> streams;
  Filled& filled = streams[stream.index];
  if (filled.command_buffer == encoder.get_command_buffer() && filled.share + share <= 1) {
    filled.share += share;
    return;
  }
  if (filled.command_buffer == encoder.get_command_buffer()) {
    commit_other_streams(stream);
    commit(encoder);
  }
  filled = {encoder.get_command_buffer(), share};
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

// A state needs nothing of its library, and any thread may release it.
std::shared_ptr<void> retained(MTL::ComputePipelineState* state) {
  return {state->retain(), [](MTL::ComputePipelineState* unused) {
            unused->release();
            ++freed;
          }};
}

// One at a time, since MLX holds a lock while it compiles. Its cache keeps only the permanent ones.
std::vector<Pipeline> build(std::span<const Source> sources, bool permanent,
                            const mx::Stream& stream) {
  const auto clear_libraries = [&] {
    for (const Source& source : sources)
      mx::metal::device(stream.device).clear_library(library_name(source.text));
  };
  std::vector<Pipeline> pipelines;
  try {
    for (const Source& source : sources) pipelines.push_back(build_one(source, stream));
  } catch (...) {
    clear_libraries();
    freed += std::ssize(pipelines);
    throw;
  }
  if (permanent) return pipelines;
  for (Pipeline& pipeline : pipelines)
    pipeline.owner = retained(static_cast<MTL::ComputePipelineState*>(pipeline.handle));
  clear_libraries();
  return pipelines;
}

// MLX's command buffers retain nothing that they use.
void keep_until_done(const Pipeline& pipeline, const mx::Stream& stream) {
  mx::array holder({0}, mx::uint8, nullptr, {});
  holder.set_data({mx::allocator::Buffer(nullptr), [kept = pipeline.owner](auto) {}});
  keep_alive(holder, stream);
}

}  // namespace

Device device_of(const mx::Stream& stream) {
  return {stream.device.index, kMetal, DeviceLimits{},
          [stream](std::span<const Source> sources, bool permanent) {
            return build(sources, permanent, stream);
          }};
}

int64_t pipelines_freed() { return freed; }

// MLX's Metal allocator throws when it fails.
void allocate(mx::array& array, const mx::Stream&) {
  array.set_data(mx::allocator::malloc(array.nbytes()));
}

// MLX adopts a NumPy or DLPack pointer as it is, so a buffer can start anywhere.
int64_t skew_of(const mx::array& array) {
  const auto* buffer = static_cast<const MTL::Buffer*>(array.buffer().ptr());
  return buffer == nullptr ? 0 : static_cast<int64_t>(buffer->gpuAddress() % kSectorBytes);
}

// MLX sets no fence for a temporary, and this buffer may cross a commit. So the temporary is an
// empty array that owns it.
void keep_alive(const mx::array& array, const mx::Stream& stream) {
  mx::array owner({0}, mx::uint8, nullptr, {array});
  owner.set_data(mx::allocator::malloc(0));
  mx::metal::get_command_encoder(stream).add_temporary(owner);
}

void encode(const Dispatch& dispatch, const mx::Stream& stream) {
  const GridPart& part = dispatch.part;
  auto& encoder = mx::metal::get_command_encoder(stream);
  make_room(encoder, part.share, stream);
  encoder.set_compute_pipeline_state(
      static_cast<MTL::ComputePipelineState*>(dispatch.pipeline.handle));
  int slot = 0;
  for (const BufferBinding& binding : dispatch.bindings) bind_slot(encoder, binding, slot++);
  encoder.set_bytes(dispatch.arguments.data(), static_cast<int>(dispatch.arguments.size()), slot);
  encoder.dispatch_threadgroups(MTL::Size(part.groups[0], part.groups[1], part.members),
                                MTL::Size(part.threads[0], part.threads[1], 1));
  if (dispatch.pipeline.owner) keep_until_done(dispatch.pipeline, stream);
}

// MLX already commits a command buffer for every 20 to 50 million items.
void submit(const mx::Stream& /*stream*/) {}

}  // namespace strided::gpu
