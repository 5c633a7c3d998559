// A GPU, as this folder sees one. src/host has the two that there are.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "gpu/plan/device_limits.h"

namespace strided::gpu {

// How an entry point is spelled. The writer fills in each {}.
struct Dialect {
  std::string_view prelude;    // the file of metal/ that gives both dialects the same names
  std::string_view kernel;     // {}: the threads of a group, and the groups that should be resident
  std::string_view slot;       // after a buffer's name
  std::string_view arguments;  // in the last slot; it also names `group` and `place`
  std::string_view threadgroup;
  bool has_many_registers = false;  // a thread may have 255
  bool has_buffer_table = false;    // a batch passes addresses, and needs no slots
};

inline constexpr Dialect kMetal{.prelude = "dialect_metal.h",
                                .kernel = "[[kernel]] void",
                                .slot = " [[buffer({})]]",
                                .arguments =
                                    "constant Arguments& args [[buffer({})]],\n"
                                    "    uint3 group [[threadgroup_position_in_grid]],\n"
                                    "    uint3 place [[thread_position_in_threadgroup]]) {",
                                .threadgroup = "threadgroup"};

inline constexpr Dialect kCuda{.prelude = "dialect_cuda.h",
                               .kernel = "extern \"C\" __global__ void __launch_bounds__({})",
                               .arguments =
                                   "const __grid_constant__ Arguments args) {\n"
                                   "  const uint3 group = blockIdx, place = threadIdx;",
                               .threadgroup = "__shared__",
                               .has_many_registers = true,
                               .has_buffer_table = true};

struct Source {
  std::string name;  // of the entry point, which a profile shows
  std::string text;
};

struct Pipeline {
  void* handle;
  int max_threads;  // in one threadgroup
  // Null if the handle is permanent. Otherwise each copy keeps it, and so does each dispatch.
  std::shared_ptr<void> owner;
};

struct Device {
  int index;
  Dialect dialect;
  DeviceLimits limits;
  // These two are never called at the same time.
  // One for each source. Throws std::runtime_error with the compiler's log, and then keeps none.
  std::function<std::vector<Pipeline>(std::span<const Source>, bool permanent)> build;
  // Makes a later `build` of these quick, and ignores errors. Null if that would save no time.
  std::function<void(std::span<const Source>)> compile_ahead;
};

}  // namespace strided::gpu
