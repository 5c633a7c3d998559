// The geometry of a GPU tile: its extents, how threads sweep it, and how it lies in shared storage.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "plan/loop.h"

namespace strided {

inline constexpr int kWordBytes = 4;

using Order = std::vector<int>;  // axes, the innermost first

// One order in which memory is read or written.
struct Side {
  Order order;
  int weight;  // of an item, when the sides' runs are compared
};

// Grows the tile along whichever side has the shortest run, until it holds `capacity` items, of
// which `kept_capacity` lie along kept axes.
Dims choose_tile(const Loop& loop, const std::vector<Side>& sides, int64_t capacity,
                 int64_t kept_capacity);

// The threads cover a patch: the first axes whole, and the next perhaps in part.
struct Sweep {
  Order order;  // without the axes that the tile is flat in
  int run = 1;
  Dims patch;  // extents, for each axis of the loop
  int64_t steps = 1;
};

// A sweep that moves single items, with a patch of at most `items`.
Sweep plain_sweep(const Order& order, const Dims& tile, int items);
// The sweep with the longest runs, up to `bytes`, in which `operand` is dense.
Sweep widest_sweep(const Order& order, const Dims& tile, const Dims& extents,
                   const Operand& operand, int threads, int bytes);
// Whether every run of the sweep is an aligned dense chunk of the operand, edges included.
bool runs_are_dense(const Sweep& sweep, const Dims& tile, const Dims& extents,
                    const Operand& operand);

// How a staged load lies in shared storage, so that `reader` meets the fewest bank conflicts.
struct TileStorage {
  Dims strides_bytes;
  int swizzle_shift;
};
// With `spare_bytes`, one axis is padded. That costs no instructions, and a swizzle costs two.
TileStorage lay_out(const Sweep& writer, const Sweep& reader, const Dims& tile, int item_bytes,
                    int64_t spare_bytes);

}  // namespace strided
