// Stands in for MLX's header of this name, with the signatures of the calls that the launcher
// makes. The cross-link holds the launcher to the real header.
#pragma once

#include <atomic>
#include <cstddef>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <string>

#include "host/releases.h"
#include "mlx/array.h"
#include "mlx/stream.h"

namespace MTL {

struct Size {
  Size(size_t width, size_t height, size_t depth) : width(width), height(height), depth(depth) {}
  size_t width, height, depth;
};

// MLX's own buffer, under the name that it has on a Mac.
struct Buffer {
  [[nodiscard]] uint64_t gpuAddress() const;
};

struct CommandBuffer {
  size_t threadgroups = 0;
};

struct Library {
  std::string path;
};

struct ComputePipelineState {
  [[nodiscard]] size_t maxTotalThreadsPerThreadgroup() const;
  [[nodiscard]] size_t threadExecutionWidth() const;

  ComputePipelineState* retain();
  void release();

  Library library;
  std::string function;
  std::atomic<int> references = 1;  // at 0 it stays in memory, so that a later use can be refused
};

}  // namespace MTL

namespace emulator {

// What one slot holds. Like MLX's command buffers, it does not keep an array's buffer alive.
struct Bound {
  std::weak_ptr<mlx::core::array::Data> owner;
  std::shared_ptr<std::string> inline_bytes;
  char* start;
  size_t bytes;
  size_t offset;
  bool output;
};

}  // namespace emulator

namespace mlx::core::metal {

// Records a dispatch, and runs it in order on a CPU stream.
class CommandEncoder {
 public:
  explicit CommandEncoder(Stream stream) : stream_(stream) {}

  void set_compute_pipeline_state(MTL::ComputePipelineState* kernel) { pipeline_ = kernel; }
  void set_input_array(const array& a, int idx, int64_t offset = 0);
  void set_output_array(array& a, int idx, int64_t offset = 0);
  void add_temporary(array arr);
  void dispatch_threadgroups(MTL::Size grid_dims, MTL::Size group_dims);
  void end_encoding();
  void commit();
  [[nodiscard]] bool needs_commit() const;
  [[nodiscard]] MTL::CommandBuffer* get_command_buffer() const { return buffer_.get(); }

  template <typename T>
  void set_bytes(const T* v, int n, int idx) {
    copy_bytes(v, n * sizeof(T), idx);
  }
  template <typename T>
  void set_bytes(const T& v, int idx) {
    copy_bytes(&v, sizeof(T), idx);
  }

 private:
  void copy_bytes(const void* data, size_t bytes, int idx);

  Stream stream_;
  MTL::ComputePipelineState* pipeline_ = nullptr;
  std::map<int, emulator::Bound> slots_;
  // MLX may commit after any node, or not. Here it never does, which is the worst case.
  std::unique_ptr<MTL::CommandBuffer> buffer_ = std::make_unique<MTL::CommandBuffer>();
  size_t bound_items_ = 0;
  using Buffers = std::set<std::weak_ptr<array::Data>, std::owner_less<>>;
  Buffers in_this_encoder_, in_ended_encoders_;
};

class Device {
 public:
  MTL::Library* get_library(const std::string& name, const strided::CompileOptions& compile_options,
                            const std::function<std::string(void)>& builder);
  MTL::ComputePipelineState* get_kernel(const std::string& base_name, MTL::Library* mtl_lib);
  void clear_library(const std::string& name);

 private:
  std::mutex mutex_;
  std::map<std::string, MTL::Library> libraries_;
  std::map<MTL::Library*, std::map<std::string, MTL::ComputePipelineState*>> pipelines_;
};

Device& device(mlx::core::Device);
CommandEncoder& get_command_encoder(Stream s);

}  // namespace mlx::core::metal
