// What users and tests can switch, and the counters that show which path ran.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>

#include "graph/cost.h"
#include "plan/kernel_kind.h"

namespace strided {

struct Settings {
  std::atomic<bool> enabled_by_default = true;
  std::atomic<int64_t> min_bytes = CostRule::kNoThreshold;
  std::atomic<int> forced_map_kind = -1;  // a KernelKind
  std::atomic<bool> wide_indices = false;

  [[nodiscard]] Overrides overrides() const;
};

struct Counters {
  std::atomic<int64_t> regions;
  std::array<std::atomic<int64_t>, kKernelKindNames.size()> launches;
  std::atomic<int64_t> views;
  std::atomic<int64_t> donations;
};

inline constinit Settings settings;
inline constinit Counters counters;

// For the calling thread.
bool lowering_enabled();
void enable_lowering(bool enabled);

}  // namespace strided
