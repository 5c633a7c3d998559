// How an operand's part of a tile lies in threadgroup memory; see metal/tile_storage.h.
#pragma once

#include <array>
#include <cstdint>

#include "gpu/plan/launch.h"
#include "gpu/plan/tile_shape.h"

namespace strided::gpu {

// The spans of memory that make up an operand's part of a tile. They may have small gaps, if they
// are only read.
struct Runs {
  size_t rank = 0;                 // how many of the operand's axes, by stride, lie within a run
  int cut_axis = -1;               // the one of them that the tile does not hold whole, if any
  std::array<int64_t, 2> bytes{};  // in most tiles, and in the last along the cut axis
  std::array<int64_t, 2> lowest_bytes{};  // how far a run reaches below its first item
  int64_t start_alignment = 1;            // up to a sector

  // Of both ends.
  [[nodiscard]] int64_t alignment() const;
};

// `order` has the operand's axes by stride.
Runs find_runs(const Loop& loop, int operand, const Order& order, const TileShape& tile);

enum class ChunkWidth : uint8_t {
  Wide,       // the widest that a run fills
  Narrow,     // narrower for a load's short, ragged runs, whose ends then take less room
  AnyLayout,  // the choices that a kernel is built for do not depend on the extents
};

struct Staging {
  int operand = 0;
  Runs runs;
  int chunk_bytes = kWordBytes;
  bool has_narrower_chunk = false;      // ChunkWidth::Narrow would choose one
  bool ragged = false;                  // runs may end inside a chunk or, if stored, a sector
  std::array<int64_t, 2> chunks{1, 1};  // the most that a run takes
  Order outer;                          // the axes between runs
  int64_t end_items = 0;                // that a store's run may have in a part of a sector
  std::array<int64_t, 2> parts{1, 1};   // of the last of those axes: for chunks, and for ends
  Dims strides_bytes;                   // in threadgroup memory, for each axis of the loop
  int64_t lead_bytes = 0;               // before the chunk that holds the tile's first item
  int64_t bytes = 0;                    // in all
};

Staging stage(const Loop& loop, int operand, const Order& order, const TileShape& tile,
              ChunkWidth chunks);

}  // namespace strided::gpu
