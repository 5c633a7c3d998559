// Writes the arguments of a kernel that works in tiles.
#include <algorithm>

#include "gpu/plan/tiling.h"

namespace strided::gpu {
namespace {

constexpr int kGridRankQuantum = 4;
constexpr int64_t kOverlapEdge = 1;  // the bit of the first tile on an axis where tiles overlap
constexpr int kMaxBoxRank = 16;      // no tile has 2^17 items

class Writer {
 public:
  Writer(const Launch& launch, const GpuTiling& tiling)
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

  [[nodiscard]] args::Grid grid(Order axes, int room) const {
    int64_t block = 1;
    for (const int axis : axes) block *= in_block(axis);
    args::Grid grid{.rank = std::ssize(axes), .block = launch_.divisor(block)};
    axes.resize(room, -1);
    for (const int axis : axes) {
      grid.axes.push_back({.in_block = launch_.divisor(in_block(axis)),
                           .blocks = launch_.divisor(ceil_div(tiles(axis), in_block(axis))),
                           .tiles = tiles(axis),
                           .first_edge = axis >= 0 && axis == tile_.overlap_axis ? kOverlapEdge : 0,
                           .last_edge = edge(axis),
                           .stride = launch_.strides(axis, axis < 0 ? 0 : tile_.steps[axis])});
    }
    return grid;
  }

  // A box of places. Along `parted`, it has the parts.
  [[nodiscard]] std::vector<args::LineAxis> places(Order axes, int parted) const {
    axes.resize(box_rank(axes.size()), -1);
    std::vector<args::LineAxis> box;
    for (const int axis : axes) {
      const bool is_parts = axis == parted && axis >= 0;
      const Dims sides = is_parts ? Dims(2, tiling_.lines.parts) : lengths(axis);
      box.push_back({edge(axis), {length(sides[0]), length(sides[1])}, column_strides(axis, 1)});
      box.back().stride.push_back(is_parts ? 1 : 0);
    }
    return box;
  }

  [[nodiscard]] args::Lines lines() const {
    const Lines& lines = tiling_.lines;
    return {.edge = edge(lines.axis),
            .length = lengths(lines.axis),
            .parts = lines.parts,
            .step = column_strides(lines.axis, lines.parts),
            .starts = places(lines.starts, lines.axis)};
  }

  [[nodiscard]] args::Copy copy(const Staging& staging, int64_t start_bytes, int room) const {
    const Operand& operand = loop_.operand(staging.operand);
    const bool overlaps = staging.operand >= std::ssize(loop_.loads) && tile_.overlap_axis >= 0;
    const auto run = [&](int side) {
      return args::Run{.lowest = staging.runs.lowest_bytes[side],
                       .bytes = staging.runs.bytes[side],
                       .chunks = length(staging.chunks[side])};
    };
    const auto strides = [&](int axis, int64_t scale) {
      return axis < 0
                 ? Dims(2)
                 : Dims{operand.strides_bytes[axis] * scale, staging.strides_bytes[axis] * scale};
    };
    Order axes = staging.outer;
    axes.insert(axes.begin(), box_rank(axes.size()) - axes.size(), -1);
    args::Copy copy{
        .start = start_bytes + staging.lead_bytes,
        .begin = launch_.bound_offsets[staging.operand] - launch_.base_of(staging.operand),
        .end = span_of(operand, loop_.extents).end - launch_.base_of(staging.operand),
        .first_edge = overlaps ? kOverlapEdge : 0,
        .last_edge = edge(staging.runs.cut_axis),
        .run = {run(0), run(1)},
        .chunks = {staging.parts[0], strides(axes.back(), staging.parts[0])},
        .ends = {staging.parts[1], strides(axes.back(), staging.parts[1])}};
    axes.resize(room, -1);
    for (const int axis : axes) {
      const Dims sides = lengths(axis);
      copy.runs.push_back({edge(axis), {length(sides[0]), length(sides[1])}, strides(axis, 1)});
    }
    return copy;
  }

 private:
  // A negative axis fills spare room, and has one item.
  [[nodiscard]] int64_t edge(int axis) const { return axis < 0 ? 0 : edges_[axis]; }
  [[nodiscard]] Dims lengths(int axis) const {
    return axis < 0 ? Dims{1, 1} : Dims{tile_.lengths[0][axis], tile_.lengths[1][axis]};
  }
  [[nodiscard]] int64_t tiles(int axis) const { return axis < 0 ? 1 : tile_.counts[axis]; }
  [[nodiscard]] int64_t in_block(int axis) const {
    return axis < 0 ? 1 : std::min(tiles(axis), ceil_div(tiling_.block[axis], tile_.steps[axis]));
  }

  static args::Length length(int64_t value) { return {value, int64_t{0xffffffff} / value}; }

  [[nodiscard]] Dims column_strides(int axis, int64_t scale) const {
    Dims strides;
    for (const Column& column : tiling_.columns)
      strides.push_back(axis < 0 ? 0 : column.strides_bytes[axis] * scale);
    return strides;
  }

  const Launch& launch_;
  const Loop& loop_;
  const GpuTiling& tiling_;
  const TileShape& tile_;
  Dims edges_;
};

int held_chunks(const Loop& loop, const GpuTiling& tiling, const Staging& staging,
                const DeviceLimits& limits) {
  constexpr int64_t kMostHeld = 8;
  constexpr int kHeldForAnyLayout = 2;  // a small loop takes longer to compile than to run
  const auto is_load = [&](const Staging& one) { return one.operand < std::ssize(loop.loads); };
  if (limits.held_bytes == 0 || !is_load(staging)) return 0;
  if (tiling.any_layout) return kHeldForAnyLayout;
  const int64_t loads = std::ranges::count_if(tiling.stagings, is_load);
  const int64_t in_tile = staging.chunks[0] * volume(tiling.tile.lengths[0], staging.outer);
  return static_cast<int>(std::min({ceil_div(limits.held_bytes, loads * staging.chunk_bytes),
                                    ceil_div(in_tile, limits.max_threads), kMostHeld}));
}

std::string describe(const GpuTiling& tiling) {
  std::string text;
  for (const int64_t length : tiling.tile.lengths[0]) {
    if (length > 1) text += (text.empty() ? "" : "x") + std::to_string(length);
  }
  return "tile " + (text.empty() ? "1" : text) + ", " + std::to_string(tiling.stagings.size()) +
         " staged" + (tiling.tile.overlap_axis >= 0 ? ", overlapping" : "");
}

}  // namespace

Launch launch_tiles(const Loop& loop, const GpuTiling& tiling, const DeviceLimits& limits,
                    int64_t segments) {
  const bool folds = loop.body.reduces();
  Launch launch(folds ? Skeleton::TileFolds : Skeleton::Tiles, loop, limits, segments);
  const Writer write(launch, tiling);
  const Order kept = write.grid_axes(true);
  const Order reduced = write.grid_axes(false);
  const int64_t grid_axes = std::max({std::ssize(kept), std::ssize(reduced), ptrdiff_t{1}});
  const int grid_rank = static_cast<int>(ceil_div(grid_axes, kGridRankQuantum)) * kGridRankQuantum;
  launch.set_grid({write.grid_size(kept) * segments, 1}, {limits.max_threads, 1});
  launch.rounds = ceil_div(write.grid_size(reduced), segments);
  launch.threadgroup_bytes = static_cast<int>(tiling.threadgroup_bytes);

  int copy_rank = 1;
  for (const Staging& staging : tiling.stagings)
    copy_rank = std::max(copy_rank, write.box_rank(staging.outer.size()));
  int64_t start_bytes = tiling.totals_bytes;
  std::vector<args::Copy> copies;
  for (const Staging& staging : tiling.stagings) {
    Access& access = launch.access[staging.operand];
    access.stage = static_cast<int>(copies.size());
    access.chunk_bytes = staging.chunk_bytes;
    access.ragged = staging.ragged;
    access.held = held_chunks(loop, tiling, staging, limits);
    access.copy_rank = write.box_rank(staging.outer.size());
    copies.push_back(write.copy(staging, start_bytes, copy_rank));
    start_bytes += staging.bytes;
  }
  if (copies.empty()) copies.push_back(write.copy({}, 0, copy_rank));  // MSL has no empty arrays

  if (folds) {
    launch.set_arguments(args::TileFoldsArguments{.common = launch.common(),
                                                  .segments = launch.divisor(segments),
                                                  .segment_step = launch.segment_steps(segments),
                                                  .reduced_tiles = write.grid_size(reduced),
                                                  .lanes = tiling.lines.lanes,
                                                  .kept = write.grid(kept, grid_rank),
                                                  .reduced = write.grid(reduced, grid_rank),
                                                  .rows = write.places(tiling.row_order, -1),
                                                  .lines = write.lines(),
                                                  .copies = std::move(copies)});
  } else {
    launch.set_arguments(args::TilesArguments{.common = launch.common(),
                                              .grid = write.grid(kept, grid_rank),
                                              .lines = write.lines(),
                                              .copies = std::move(copies)});
  }
  launch.sizes = {{"kThreads", limits.max_threads},
                  {"kBatch", tiling.batch},
                  {"kWholeRows", tiling.whole_rows ? 1 : 0}};
  launch.detail = describe(tiling);
  return launch;
}

}  // namespace strided::gpu
