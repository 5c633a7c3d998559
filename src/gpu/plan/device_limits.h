// All that the planner knows of a GPU.
#pragma once

#include <cstdint>

namespace strided::gpu {

inline constexpr int kSimdWidth = 32;

struct DeviceLimits {
  int max_threads = 256;  // in a threadgroup: a power of two, from kSimdWidth up
  int threadgroup_bytes = 32768;
  int argument_bytes = 4096;
  int64_t max_groups_yz = 65535;
  // For 32-bit indices. Division needs the top bit clear, and the last threadgroup counts past the
  // end.
  int64_t max_narrow_count = (int64_t{1} << 31) - (int64_t{1} << 24);
  // Threadgroups that keep the whole device busy. A reduction with fewer is split.
  int64_t busy_groups = 1024;
  // A smaller loop takes no longer than its launch. It gets a kernel that serves other extents too,
  // so that a growing length compiles no more.
  int64_t min_items_for_own_kernel = int64_t{1} << 18;
};

}  // namespace strided::gpu
