// The tiles of a loop, in order: the reduced axes go round fastest.
#pragma once

#include <vector>

#include "cpu/plan/tile.h"
#include "cpu/plan/tiling.h"

namespace strided::cpu {

class Grid {
 public:
  Grid() = default;
  // Covers `extents`, from the start of the loop.
  Grid(const Loop& loop, const Dims& extents, const CpuTiling& tiling);

  void locate(int64_t index, Tile& tile) const;

  [[nodiscard]] int64_t kept_tiles() const { return kept_tiles_; }
  [[nodiscard]] int64_t tiles_per_row() const { return tiles_per_row_; }
  // The extents of each shape that a tile can have, along the loop's axes. The first is the full
  // one.
  [[nodiscard]] const std::vector<Dims>& boxes() const { return boxes_; }
  [[nodiscard]] const std::vector<TileShape>& shapes() const { return shapes_; }

 private:
  struct Axis {
    int64_t tiles;
    int ragged_bit;  // of a shape's number; 0 if the last tile is full
    Dims strides;    // of each operand, from tile to tile
  };

  std::vector<Axis> axes_;  // that have several tiles, innermost first
  Dims first_offsets_;      // for each operand
  std::vector<Dims> boxes_;
  std::vector<TileShape> shapes_;
  int64_t kept_tiles_ = 1;
  int64_t tiles_per_row_ = 1;
};

}  // namespace strided::cpu
