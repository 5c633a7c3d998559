// Cuts a kernel's threadgroups into dispatches that a device accepts, and finishes soon enough.
#pragma once

#include <array>
#include <cstdint>

#include "gpu/plan/device_limits.h"

namespace strided::gpu {

inline constexpr int64_t kMaxGroupsY = 65535;  // CUDA's limit, along z too

// All the threadgroups of a launch, however many.
struct GroupGrid {
  std::array<int64_t, 2> groups{1, 1};
  std::array<int, 2> threads{1, 1};
  double group_work = 0;  // as DeviceLimits::command_buffer_work counts it

  [[nodiscard]] double size() const {
    return static_cast<double>(groups[0]) * static_cast<double>(groups[1]);
  }
  bool operator==(const GroupGrid&) const = default;
};

// A box of the grid.
struct GridPart {
  std::array<int64_t, 2> first;
  std::array<uint32_t, 2> groups;
  std::array<uint32_t, 2> threads;
  double share;          // of the work that a command buffer may hold
  uint32_t members = 1;  // of a batch, along z
};

class Dispatches {
 public:
  Dispatches(const GroupGrid& grid, const DeviceLimits& limits);

  [[nodiscard]] int64_t count() const { return counts_[0] * counts_[1]; }
  [[nodiscard]] GridPart operator[](int64_t number) const;

  // How many such grids one dispatch may hold, side by side. Under 2 if it has no room to spare.
  [[nodiscard]] int64_t most_members() const;
  [[nodiscard]] GridPart for_members(uint32_t members) const;

  bool operator==(const Dispatches&) const = default;

 private:
  GroupGrid grid_;
  double group_share_;
  std::array<int64_t, 2> lengths_{};
  std::array<int64_t, 2> counts_{};
};

}  // namespace strided::gpu
