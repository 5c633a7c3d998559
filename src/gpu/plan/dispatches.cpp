#include "gpu/plan/dispatches.h"

#include <algorithm>
#include <limits>

#include "loop/loop.h"

namespace strided::gpu {
namespace {

// Fewer threadgroups leave some of even the smallest GPU idle, so they take no less time.
constexpr double kGroupsSideBySide = 32;

}  // namespace

Dispatches::Dispatches(const GroupGrid& grid, const DeviceLimits& limits)
    : grid_(grid), group_share_(grid.group_work / static_cast<double>(limits.command_buffer_work)) {
  // Metal counts the threads along an axis in 32 bits, and drops the rest without a word.
  const std::array<int64_t, 2> longest{
      std::min<int64_t>(std::numeric_limits<int32_t>::max(),
                        std::numeric_limits<uint32_t>::max() / grid.threads[0]),
      kMaxGroupsY};
  double room = 1 / group_share_;
  for (size_t axis = 0; axis < longest.size(); ++axis) {
    const auto most =
        static_cast<int64_t>(std::clamp(room, 1.0, static_cast<double>(longest[axis])));
    counts_[axis] = ceil_div(grid.groups[axis], most);
    lengths_[axis] = ceil_div(grid.groups[axis], counts_[axis]);
    room /= static_cast<double>(lengths_[axis]);
  }
}

GridPart Dispatches::operator[](int64_t number) const {
  GridPart part{.first = {number % counts_[0] * lengths_[0], number / counts_[0] * lengths_[1]}};
  for (size_t axis = 0; axis < lengths_.size(); ++axis) {
    part.groups[axis] = std::min(lengths_[axis], grid_.groups[axis] - part.first[axis]);
    part.threads[axis] = grid_.threads[axis];
  }
  const double groups = static_cast<double>(part.groups[0]) * part.groups[1];
  part.share = std::max(groups, kGroupsSideBySide) * group_share_;
  return part;
}

int64_t Dispatches::most_members() const {
  if (count() > 1) return 0;
  return static_cast<int64_t>(
      std::min(1 / (group_share_ * grid_.size()), static_cast<double>(kMaxGroupsY)));
}

GridPart Dispatches::for_members(uint32_t members) const {
  GridPart part = (*this)[0];
  part.members = members;
  part.share = std::max(grid_.size() * members, kGroupsSideBySide) * group_share_;
  return part;
}

}  // namespace strided::gpu
