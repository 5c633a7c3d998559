#include "plan/tile_launch.h"

#include <algorithm>

#include "plan/gpu_launch.h"

namespace strided {
namespace {

constexpr int kGridRankQuantum = 4;
constexpr int64_t kOverlapEdge = 1;  // the bit of the first tile on an axis where tiles overlap
constexpr int kMaxBoxRank = 16;      // no tile has 2^17 items

// Follows the structs of metal/tile_boxes.h and metal/tile_storage.h.
class Writer {
 public:
  Writer(GpuLaunch& launch, const Tiling& tiling)
      : launch_(launch), loop_(launch.loop), tiling_(tiling), tile_(tiling.tile) {
    int64_t bit = 2 * kOverlapEdge;
    for (int axis = 0; axis < loop_.rank(); ++axis) {
      const bool has_short_tile =
          lengths(axis)[0] != lengths(axis)[1] || axis == tile_.overlap_axis;
      edges_.push_back(has_short_tile ? bit : 0);
      if (has_short_tile) bit *= 2;
    }
  }

  // The room that a kernel has for a box's axes.
  [[nodiscard]] int box_rank(size_t axes) const {
    return std::max(
        {static_cast<int>(axes), 1, tiling_.any_layout ? std::min(loop_.rank(), kMaxBoxRank) : 0});
  }

  [[nodiscard]] Order grid_axes(bool kept) const {
    Order axes = tiling_.grid_order;
    std::erase_if(axes,
                  [&](int axis) { return tiles(axis) == 1 || (axis < loop_.kept_rank) != kept; });
    return axes;
  }

  // How many numbers the grid gives out.
  [[nodiscard]] int64_t grid_size(const Order& axes) const {
    int64_t size = 1;
    for (const int axis : axes) size *= in_block(axis) * ceil_div(tiles(axis), in_block(axis));
    return size;
  }

  void grid(Order axes, int room) {
    int64_t block = 1;
    for (const int axis : axes) block *= in_block(axis);
    push(launch_, std::ssize(axes));
    push_divisor(launch_, block);
    axes.resize(room, -1);
    for (const int axis : axes) {
      push_divisor(launch_, in_block(axis));
      push_divisor(launch_, ceil_div(tiles(axis), in_block(axis)));
      push(launch_, tiles(axis));
      both({axis >= 0 && axis == tile_.overlap_axis ? kOverlapEdge : 0, edge(axis)});
      push_strides(launch_, axis, axis < 0 ? 0 : tile_.steps[axis]);
    }
  }

  // A box of places. Along `parted`, it has the parts.
  void places(Order axes, int parted) {
    axes.resize(box_rank(axes.size()), -1);
    for (const int axis : axes) {
      const bool is_parts = axis == parted && axis >= 0;
      box_axis(axis, is_parts ? Lengths{tiling_.lines.parts, tiling_.lines.parts} : lengths(axis));
      column_strides(axis, 1);
      push(launch_, is_parts ? 1 : 0);
    }
  }

  void lines() {
    const Lines& lines = tiling_.lines;
    push(launch_, edge(lines.axis));
    both(lengths(lines.axis));
    push(launch_, lines.parts);
    column_strides(lines.axis, lines.parts);
    places(lines.starts, lines.axis);
  }

  void copy(const Staging& staging, int64_t start_bytes, int room) {
    const Operand& operand = loop_.operand(staging.operand);
    push(launch_, start_bytes + staging.lead_bytes);
    push(launch_, span_of(operand, loop_.extents).end - launch_.bound_offsets[staging.operand]);
    const bool overlaps = staging.operand >= std::ssize(loop_.loads) && tile_.overlap_axis >= 0;
    both({overlaps ? kOverlapEdge : 0, edge(staging.runs.cut_axis)});
    for (const int last : {0, 1}) {
      both({staging.runs.lowest_bytes[last], staging.runs.bytes[last]});
      length(staging.chunks[last]);
    }
    const auto strides = [&](int axis, int64_t scale) {
      both(axis < 0
               ? Lengths{}
               : Lengths{operand.strides_bytes[axis] * scale, staging.strides_bytes[axis] * scale});
    };
    Order axes = staging.outer;
    axes.insert(axes.begin(), box_rank(axes.size()) - axes.size(), -1);
    for (const int64_t parts : staging.parts) {
      push(launch_, parts);
      strides(axes.back(), parts);
    }
    axes.resize(room, -1);
    for (const int axis : axes) {
      box_axis(axis, lengths(axis));
      strides(axis, 1);
    }
  }

 private:
  using Lengths = std::array<int64_t, 2>;

  // A negative axis fills spare room, and has one item.
  [[nodiscard]] int64_t edge(int axis) const { return axis < 0 ? 0 : edges_[axis]; }
  [[nodiscard]] Lengths lengths(int axis) const {
    return axis < 0 ? Lengths{1, 1} : Lengths{tile_.lengths[0][axis], tile_.lengths[1][axis]};
  }
  [[nodiscard]] int64_t tiles(int axis) const { return axis < 0 ? 1 : tile_.counts[axis]; }
  [[nodiscard]] int64_t in_block(int axis) const {
    return axis < 0 ? 1 : std::min(tiles(axis), ceil_div(tiling_.block[axis], tile_.steps[axis]));
  }

  void both(const Lengths& values) {
    for (const int64_t value : values) push(launch_, value);
  }

  void length(int64_t value) { both({value, int64_t{0xffffffff} / value}); }

  void box_axis(int axis, const Lengths& lengths) {
    push(launch_, edge(axis));
    for (const int64_t value : lengths) length(value);
  }

  void column_strides(int axis, int64_t scale) {
    for (const Column& column : tiling_.columns)
      push(launch_, axis < 0 ? 0 : column.strides_bytes[axis] * scale);
  }

  GpuLaunch& launch_;
  const Loop& loop_;
  const Tiling& tiling_;
  const Tile& tile_;
  Dims edges_;
};

std::string describe(const Tiling& tiling) {
  std::string text;
  for (const int64_t length : tiling.tile.lengths[0]) {
    if (length > 1) text += (text.empty() ? "" : "x") + std::to_string(length);
  }
  return "tile " + (text.empty() ? "1" : text) + ", " + std::to_string(tiling.stagings.size()) +
         " staged" + (tiling.tile.overlap_axis >= 0 ? ", overlapping" : "");
}

}  // namespace

GpuLaunch launch_tiles(const Loop& loop, const Tiling& tiling, int threads, bool force_wide,
                       int64_t shares, int64_t share_items) {
  const bool folds = loop.body.reduces();
  GpuLaunch launch = begin_launch(folds ? Skeleton::TileFolds : Skeleton::Tiles, loop, force_wide);
  Writer write(launch, tiling);
  const Order kept = write.grid_axes(true);
  const Order reduced = write.grid_axes(false);
  const int64_t grid_axes = std::max({std::ssize(kept), std::ssize(reduced), ptrdiff_t{1}});
  const int grid_rank = static_cast<int>(ceil_div(grid_axes, kGridRankQuantum)) * kGridRankQuantum;
  const int64_t groups = write.grid_size(kept) * shares;
  launch.groups[2] = ceil_div(groups, kMaxGroupsX);
  launch.groups[0] = ceil_div(groups, launch.groups[2]);
  launch.threads[0] = threads;
  launch.rounds = ceil_div(write.grid_size(reduced), shares);
  launch.shared_bytes = static_cast<int>(tiling.shared_bytes);

  push(launch, launch.groups[0]);
  if (folds) {
    push_divisor(launch, shares);
    push_share_steps(launch, share_items);
    push(launch, write.grid_size(reduced));
    push(launch, tiling.lines.lanes);
  }
  write.grid(kept, grid_rank);
  if (folds) {
    write.grid(reduced, grid_rank);
    write.places(tiling.row_order, -1);
  }
  write.lines();

  int copy_rank = 1;
  for (const Staging& staging : tiling.stagings)
    copy_rank = std::max(copy_rank, write.box_rank(staging.outer.size()));
  int64_t start_bytes = tiling.totals_bytes;
  int stages = 0;
  for (const Staging& staging : tiling.stagings) {
    Access& access = launch.access[staging.operand];
    access.stage = stages++;
    access.chunk_bytes = staging.chunk_bytes;
    access.ragged = staging.ragged;
    access.copy_rank = write.box_rank(staging.outer.size());
    write.copy(staging, start_bytes, copy_rank);
    start_bytes += staging.bytes;
  }
  if (stages == 0) write.copy({}, 0, copy_rank);  // MSL has no empty arrays

  launch.sizes = {{"kThreads", threads},
                  {"kBatch", tiling.batch},
                  {"kStages", stages},
                  {"kMaxGridRank", grid_rank},
                  {"kMaxCopyRank", copy_rank},
                  {"kLineRank", write.box_rank(tiling.lines.starts.size())},
                  {"kRowRank", write.box_rank(tiling.row_order.size())},
                  {"kWholeRows", tiling.whole_rows ? 1 : 0}};
  launch.detail = describe(tiling);
  return launch;
}

}  // namespace strided
