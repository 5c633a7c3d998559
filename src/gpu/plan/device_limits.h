// All that the planner knows of a GPU.
#pragma once

#include <cstdint>

namespace strided::gpu {

inline constexpr int kSimdWidth = 32;
inline constexpr int64_t kSectorBytes = 32;  // the least that a GPU moves

// The defaults are Metal's, and hold on every Apple GPU from the M1 on.
struct DeviceLimits {
  int max_threads = 256;  // in a threadgroup: a power of two, from kSimdWidth up
  // Metal allows 32 KB, but a core has room for only two such groups, and shader validation needs
  // room of its own.
  int threadgroup_bytes = 16384;
  // What a thread holds in registers on the way to a tile. At 0 it copies asynchronously, as CUDA
  // does from sm_80 on.
  int held_bytes = 64;
  bool reads_ahead = false;  // a load can ask the cache for the bytes around it
  bool adds_chunks = false;  // one atomic operation can add 16 bytes of floats
  int argument_bytes = 4096;
  int max_buffers = 30;  // of a batch's dispatch. The arguments take the last of Metal's 31 slots
  // For 32-bit indices. Division needs the top bit clear, and the last threadgroup counts past the
  // end.
  int64_t max_narrow_count = (int64_t{1} << 31) - (int64_t{1} << 24);
  // Threadgroups that keep the whole device busy. A reduction with fewer is split.
  int64_t busy_groups = 1024;
  // A smaller loop takes no longer than its launch. It gets a kernel that serves other extents too,
  // so that a growing length compiles no more.
  int64_t min_items_for_own_kernel = int64_t{1} << 18;
  // macOS ends a command buffer that keeps the display waiting. Work counts 1 for a plain op and 4
  // for a byte. This much is a guess, which `bench` times on a Mac.
  int64_t command_buffer_work = int64_t{1} << 35;
  // A process's first pipelines are permanent, which spares each dispatch the cost of holding one.
  // Of the later ones, the cache keeps those that were last asked for.
  int permanent_pipelines = 512;
  int cached_pipelines = 1024;

  // So that a command buffer has room for enough threadgroups to fill a large GPU.
  [[nodiscard]] double max_group_work() const {
    constexpr double kGroupsInCommandBuffer = 256;
    return static_cast<double>(command_buffer_work) / kGroupsInCommandBuffer;
  }

  // The limits that tests and benchmarks may set by name.
  void each_named(auto visit) {
    visit("max_threads", max_threads);
    visit("threadgroup_bytes", threadgroup_bytes);
    visit("held_bytes", held_bytes);
    visit("reads_ahead", reads_ahead);
    visit("adds_chunks", adds_chunks);
    visit("max_buffers", max_buffers);
    visit("busy_groups", busy_groups);
    visit("min_items_for_own_kernel", min_items_for_own_kernel);
    visit("command_buffer_work", command_buffer_work);
    visit("permanent_pipelines", permanent_pipelines);
    visit("cached_pipelines", cached_pipelines);
  }
};

}  // namespace strided::gpu
