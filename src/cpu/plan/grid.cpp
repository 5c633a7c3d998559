#include "cpu/plan/grid.h"

#include <algorithm>

namespace strided::cpu {

Grid::Grid(const Loop& loop, const Dims& extents, const CpuTiling& tiling) : boxes_{tiling.tile} {
  first_offsets_.reserve(loop.operand_count());
  for (int i = 0; i < loop.operand_count(); ++i)
    first_offsets_.push_back(loop.operand(i).offset_bytes);
  for (int place = 0; place < loop.rank(); ++place) {
    const int axis = tiling.order.empty() ? loop.rank() - 1 - place : tiling.order[place];
    const int64_t side = tiling.tile[axis];
    if (side == extents[axis]) continue;
    Axis& added = axes_.emplace_back(Axis{ceil_div(extents[axis], side), 0});
    (axis < loop.kept_rank ? kept_tiles_ : tiles_per_row_) *= added.tiles;
    for (int i = 0; i < loop.operand_count(); ++i) {
      added.strides.push_back(loop.operand(i).strides_bytes[axis] * side);
    }
    if (const int64_t rest = extents[axis] % side; rest != 0) {
      added.ragged_bit = static_cast<int>(boxes_.size());
      for (int shape = 0; shape < added.ragged_bit; ++shape)
        boxes_.emplace_back(Dims(boxes_[shape]))[axis] = rest;
    }
  }
  for (const Dims& box : boxes_) {
    TileShape& shape = shapes_.emplace_back();
    shape.width = tiling.width(box);
    if (tiling.line_axis >= 0) shape.lines = box[tiling.line_axis];
    for (const int axis : tiling.planes) shape.planes.push_back(box[axis]);
  }
}

void Grid::locate(int64_t index, Tile& tile) const {
  tile.shape = 0;
  tile.offsets[kScratchBase] = tile.offsets[kConstantsBase] = 0;
  int64_t* offsets = &tile.offsets[kFirstOperandBase];
  std::ranges::copy(first_offsets_, offsets);
  for (const Axis& axis : axes_) {
    const int64_t coordinate = index % axis.tiles;
    index /= axis.tiles;
    if (coordinate == axis.tiles - 1) tile.shape |= axis.ragged_bit;
    for (size_t i = 0; i < axis.strides.size(); ++i) offsets[i] += coordinate * axis.strides[i];
  }
}

}  // namespace strided::cpu
