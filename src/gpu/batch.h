// One dispatch for several launches that differ only in their buffers. The grid's z says which
// member of the batch a threadgroup works for.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <vector>

#include "gpu/device.h"

namespace strided::gpu {

// Which buffers a batch binds. Its columns are distinct: first those that all members share, then
// those of which each has its own. The shared are bound once, and the rest member after member.
struct BatchLayout {
  static constexpr int kUnbound = -1;  // a scalar that the arguments hold

  std::vector<int> column_of_slot;
  std::vector<bool> written;  // of each column
  int shared = 0;

  [[nodiscard]] int own() const { return static_cast<int>(written.size()) - shared; }
  // How far apart the members' buffers of a column are.
  [[nodiscard]] int step(int column) const { return column < shared ? 0 : own(); }
  [[nodiscard]] int members_in(int buffers) const { return (buffers - shared) / own(); }

  bool operator==(const BatchLayout&) const = default;
};

// The host's side of BufferTable in metal/dialect_cuda.h. A kernel declares only as many buffers as
// fit beside its arguments.
struct BufferTable {
  struct Place {
    uint16_t first;
    uint16_t step;
  };
  std::array<Place, 32> places;  // of each slot
  std::array<void*, DeviceLimits{}.argument_bytes / sizeof(void*)> buffers;

  // An unbound slot is never read, so any buffer serves.
  void set_places(const BatchLayout& layout) {
    for (size_t slot = 0; slot < layout.column_of_slot.size(); ++slot) {
      const int column = std::max(layout.column_of_slot[slot], 0);
      places[slot] = {static_cast<uint16_t>(column), static_cast<uint16_t>(layout.step(column))};
    }
  }
};

// The most that a batched kernel with these arguments takes.
inline int most_buffers(int64_t argument_bytes, const Device& device) {
  if (!device.dialect.has_buffer_table) return device.limits.max_buffers;
  const int64_t room =
      device.limits.argument_bytes - argument_bytes - int64_t{sizeof(BufferTable::places)};
  return static_cast<int>(
      std::min<int64_t>(device.limits.max_buffers, room / int64_t{sizeof(void*)}));
}

}  // namespace strided::gpu
