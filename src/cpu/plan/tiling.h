// How the CPU cuts a loop into tiles, and how it walks one.
#pragma once

#include <cstdint>
#include <vector>

#include "cpu/plan/runs.h"
#include "cpu/plan/units.h"
#include "loop/kernel_kind.h"
#include "loop/loop.h"

namespace strided::cpu {

// A tile is a box of coordinates, walked as planes of lines of columns. SIMD lanes run along the
// columns. When a loop reduces, either the columns are reduced and the lines kept, or the reverse.
struct CpuTiling {
  KernelKind kind;
  Dims tile;                 // extents; the last tile along an axis may be shorter
  std::vector<int> columns;  // axes, innermost first, that are walked as one
  int line_axis = -1;        // -1: a plane is one line
  std::vector<int> planes;   // the other axes along which a tile extends, innermost first
  bool folds_columns = false;
  std::vector<int> order;  // of a map's tiles: all axes, fastest first. Empty for the loop's own

  bool operator==(const CpuTiling&) const = default;

  [[nodiscard]] int64_t width(const Dims& box) const { return volume(box, columns); }
  [[nodiscard]] bool varies_along_columns(const Operand& operand) const;
  // Whether each line of the operand is one run of memory, which needs no staging.
  [[nodiscard]] bool has_dense_lines(const Operand& operand, const Dims& loop_extents) const;
};

// A fold prefetches along a line that is this long, rather than in the next tile.
inline constexpr int64_t kMinFollowedLineBytes = 4096;

// The defaults are as much as a loop gains from: a larger last cache serves many more cores.
struct Caches {
  int64_t core_bytes = 1 << 20;
  int64_t shared_bytes = 32 << 20;
};

struct TilingRequest {
  int walks;      // over each element
  bool uncached;  // the loop is too large for the last cache
  bool streams;   // stores bypass the cache
  int64_t core_cache_bytes;
  std::optional<KernelKind> map_kind;
  std::optional<bool> folds_columns;  // by default, lanes follow the largest operand
  bool searches_runs = false;         // slower to plan, and for loops of one pass
  int64_t max_items = INT64_MAX;
  int squeeze = 0;         // each step up halves the tile
  bool is_parted = false;  // so a tile holds all of the last kept axis
};

// The result depends on neither the thread count nor any address, so neither do sums.
CpuTiling choose_tiling(const Loop& loop, const TilingRequest& request);

// Small tiles, taken in the order of the loads' memory. Only for a map whose large loads agree on
// that order, and whose store can stream whole lines, which may be written in any.
std::optional<CpuTiling> following_tiling(const Loop& loop);

// The part of a plane that the steps run over in turn, sized so that their values stay in L1.
struct Block {
  int64_t lines;
  int64_t width;  // a multiple of kChunkItems
};
Block choose_block(Block plane, int64_t live_bytes_per_item, bool wants_lines,
                   int64_t fetched_bytes_per_item);

}  // namespace strided::cpu
