// How a tile's elements are dealt out to threads; see Lines in metal/tile_boxes.h.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "gpu/plan/tile_storage.h"

namespace strided::gpu {

struct Lines {
  int axis = -1;  // that lines run along; none in a tile of one element
  int64_t parts = 1;
  Order starts;       // the axes that number the lines, `axis` standing for the part
  int64_t lanes = 1;  // that share a reduced row
};

// Where the computing threads find an operand.
struct Column {
  Dims strides_bytes;
  bool staged;
};

// `order` is the store's. `batch` steps of a line are cheaper than as many single ones.
Lines map_lines(const Dims& tile, const Order& order, const std::vector<Column>& columns, int batch,
                int threads);

// `order` has the reduced axes. Rows get the lanes that `threads` leave room for.
Lines fold_lines(const Dims& tile, const Order& order, int64_t rows, int batch, int threads);

// The parts that the last of `staging.outer` is cut into: for chunks, and for the ends of runs.
std::array<int64_t, 2> deal_runs(const Staging& staging, const Dims& tile, int threads);

}  // namespace strided::gpu
