// What tests and benchmarks can switch, and the counters that show which path ran.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>

#include "loop/kernel_kind.h"

namespace strided {

struct Settings {
  std::atomic<int> forced_map_kind = -1;  // a KernelKind
  std::atomic<bool> wide_indices = false;
  std::atomic<int> limits_version = 0;  // counts the calls of override_limits

  [[nodiscard]] Overrides overrides() const {
    Overrides result{.wide_indices = wide_indices};
    if (const int kind = forced_map_kind; kind >= 0)
      result.map_kind = static_cast<KernelKind>(kind);
    return result;
  }
};

struct Counters {
  std::atomic<int64_t> regions;
  std::array<std::atomic<int64_t>, kKernelKindNames.size()> launches;
  std::atomic<int64_t> dispatches;  // on a GPU
  std::atomic<int64_t> submissions;
  std::atomic<int64_t> views;
  std::atomic<int64_t> donations;
};

inline constinit Settings settings;
inline constinit Counters counters;

}  // namespace strided
