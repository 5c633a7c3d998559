#include "cpu/grid.h"

#include <algorithm>

namespace strided::cpu {
namespace {

// Each axis at least doubles the number of tiles, which is an int64_t.
constexpr int kMaxAxes = 63;

}  // namespace

Grid::Grid(const Loop& loop, const Dims& extents, const Tiling& tiling) : boxes_{tiling.tile} {
  first_offsets_.reserve(loop.operand_count());
  for (int i = 0; i < loop.operand_count(); ++i)
    first_offsets_.push_back(loop.operand(i).offset_bytes);
  for (int axis = loop.rank() - 1; axis >= 0; --axis) {
    const int64_t side = tiling.tile[axis];
    if (side == extents[axis]) continue;
    Axis& added = axes_.emplace_back(Axis{ceil_div(extents[axis], side), tiling.group[axis], 0});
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
  // Narrows the whole grid down to the tile's group, which may be a smaller one at an edge.
  std::array<int64_t, kMaxAxes> corner;
  std::array<int64_t, kMaxAxes> sides;
  int64_t tiles = kept_tiles_ * tiles_per_row_;
  for (auto at = std::ssize(axes_) - 1; at >= 0; --at) {
    const Axis& axis = axes_[at];
    const int64_t layer = tiles / axis.tiles;
    corner[at] = index / (layer * axis.group) * axis.group;
    sides[at] = std::min(axis.group, axis.tiles - corner[at]);
    index -= corner[at] * layer;
    tiles = layer * sides[at];
  }
  for (size_t at = 0; at < axes_.size(); ++at) {
    const Axis& axis = axes_[at];
    const int64_t coordinate = corner[at] + index % sides[at];
    index /= sides[at];
    if (coordinate == axis.tiles - 1) tile.shape |= axis.ragged_bit;
    for (size_t i = 0; i < axis.strides.size(); ++i) offsets[i] += coordinate * axis.strides[i];
  }
}

}  // namespace strided::cpu
