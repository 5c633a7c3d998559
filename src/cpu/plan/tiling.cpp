#include "cpu/plan/tiling.h"

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <limits>

#include "cpu/plan/tile_search.h"

namespace strided::cpu {
namespace {

// These were set with the layouts, permutes, blocks and sweep benchmarks, on two cores of a Zen 5
// EPYC.

// A fold that reads lines this long needs no staging, and no tile larger than L1.
constexpr int64_t kMinLongLineBytes = 1024;
// Of one operand. It hides the cost of finding a tile.
constexpr int64_t kMinTileBytes = 12 << 10;
// Of a tile whose lines are long.
constexpr int64_t kTotalsBytes = 16 << 10;
// Well inside L2 (permutes benchmark). Out of cache, or for a row of several passes, half of L2.
constexpr int64_t kMaxStagedBytes = 64 << 10;
constexpr int64_t kMaxUncachedBytes = 256 << 10;
// So that threads can share a loop of middling size.
constexpr int64_t kMinTiles = 8;
// Finding tiles is a part of a cheap map's time in cache, so it takes larger ones while this many
// are left to share (permutes benchmark, Zen 3).
constexpr int64_t kMinCheapTiles = 64;
// Keeps a tile's totals in L2.
constexpr int64_t kMaxKeptItems = 16384;
// Hides the cost of calling a step.
constexpr int64_t kMinPlaneItems = 256;
// Rounding this up to chunks wastes under a quarter.
constexpr int64_t kMinRaggedWidth = 128;
// Lines that are folded together, which hides the cost of joining them to their totals.
constexpr int64_t kMinFoldedLines = 8;
// What a block's values may take, of L1.
constexpr int64_t kLiveBytes = 24 << 10;
// Calling the steps of a shorter block costs more than letting its values take this much.
constexpr int64_t kShortBlockItems = 512;
constexpr int64_t kMaxLiveBytes = 48 << 10;
constexpr int64_t kMaxBlockItems = 2048;
constexpr int64_t kMinBlockItems = 128;
// A core drops prefetches if many more come at once.
constexpr int64_t kMaxFetchedBytes = 3 << 10;

// A tile that follows its loads stays in L1, and has so few runs of them that the processor can
// prefetch along each (layouts benchmark, Emerald Rapids).
constexpr int64_t kFollowingTileBytes = 16 << 10;
constexpr int64_t kFollowingRunBytes = 128;
constexpr int64_t kMaxFollowingRunItems = 64;

// Lanes follow the memory of the largest operand, unless that leaves them mostly empty.
bool should_fold_columns(const Loop& loop, const Traversal& largest) {
  if (!loop.body.reduces()) return true;  // as in indexed_rows.h
  const int64_t kept = loop.kept_size();
  const int64_t reduced = loop.reduced_size();
  if (largest.axes[0] >= loop.kept_rank) {
    // A row of short runs is staged either way, and then only a long one repays joining its lanes.
    const bool is_staged = loop.extents[largest.axes[0]] < kChunkItems;
    return reduced >= std::min(is_staged ? kMinPlaneItems : kChunkItems, kept);
  }
  return kept < std::min(kChunkItems / 2, reduced);
}

// Whether every load that is read once runs along the innermost kept axis, for a long way.
bool loads_have_long_lines(const Loop& loop, const std::vector<Traversal>& accesses) {
  const int axis = loop.kept_rank - 1;
  return axis >= 0 && std::ranges::all_of(accesses, [&](const Traversal& access) {
           const int64_t item = item_bytes(access.operand->type);
           return access.reuse > 1 || (access.operand->strides_bytes[axis] == item &&
                                       loop.extents[axis] * item >= kMinLongLineBytes);
         });
}

// The rows that share a cache line of a large operand. A tile with fewer would read it again.
int64_t rows_in_a_line(const Loop& loop, const std::vector<Traversal>& accesses) {
  int64_t rows = 1;
  for (const Traversal& access : accesses) {
    if (access.reuse == 1 && access.axes[0] < loop.kept_rank)
      rows = std::max(rows, kLineBytes / access.operand->distance(access.axes[0]));
  }
  return rows;
}

int64_t total_bytes(const Body& body) {
  int64_t bytes = 0;
  for (const Step& step : body.steps) bytes += step.accumulates() ? item_bytes(step.type) : 0;
  return bytes;
}

// Whether adding `axis` to the columns leaves every operand as easy to reach.
bool joins_freely(const Loop& loop, const CpuTiling& tiling, int axis) {
  if (tiling.kind != KernelKind::Reduce) return false;
  CpuTiling joined = tiling;
  joined.columns.push_back(axis);
  for (int i = 0; i < loop.operand_count(); ++i) {
    const Operand& operand = loop.operand(i);
    if (!loop.varies_within_row(operand)) continue;
    const bool is_staged =
        tiling.varies_along_columns(operand) && !tiling.has_dense_lines(operand, loop.extents);
    if (!is_staged && joined.varies_along_columns(operand) &&
        !joined.has_dense_lines(operand, loop.extents))
      return false;
  }
  return true;
}

void assign_axes(const Loop& loop, CpuTiling& tiling) {
  std::vector<int>& others = tiling.planes;
  for (int axis = loop.rank() - 1; axis >= 0; --axis) {
    if (tiling.tile[axis] > 1) others.push_back(axis);
  }
  const auto can_be_column = [&](int axis) {
    return (axis >= loop.kept_rank) == tiling.folds_columns;
  };
  const auto find_line_axis = [&] {
    if (tiling.kind != KernelKind::Reduce) return others.begin();
    auto best = others.end();
    for (auto axis = others.begin(); axis != others.end(); ++axis) {
      if (can_be_column(*axis)) continue;
      if (best == others.end() ||
          tiling.tile[*best] < std::min(tiling.tile[*axis], kMinFoldedLines)) {
        best = axis;
      }
    }
    return best;
  };
  // Short lines are joined, at the price of staging the operands that are not dense across them.
  while (true) {
    const int64_t width = tiling.width(tiling.tile);
    const auto line_axis = find_line_axis();
    const int64_t lines = line_axis == others.end() ? 1 : tiling.tile[*line_axis];
    // A line that is only read wastes its padding, but one that is stored is copied as well.
    const int64_t wide = tiling.kind == KernelKind::Reduce ? kChunkItems * 3 / 2 : kMinRaggedWidth;
    const bool fills_chunks = width % kChunkItems == 0 || width >= wide;
    const auto next = std::ranges::find_if(others, can_be_column);
    const bool is_enough = fills_chunks && width * lines >= kMinPlaneItems;
    // A gather or a scatter takes one stride along a line.
    if (next == others.end() || (!tiling.columns.empty() && loop.is_indexed()) ||
        (is_enough && (width >= kMaxBlockItems || !joins_freely(loop, tiling, *next)))) {
      if (line_axis == others.end()) return;
      tiling.line_axis = *line_axis;
      others.erase(line_axis);
      return;
    }
    tiling.columns.push_back(*next);
    others.erase(next);
  }
}

// What a tile keeps in cache: the staged operands, or all loads if they are read again.
int64_t resident_bytes(const Loop& loop, const CpuTiling& tiling, bool rereads) {
  int64_t total = 0;
  for (int i = 0; i < loop.operand_count(); ++i) {
    const Operand& operand = loop.operand(i);
    const bool stays = rereads && i < std::ssize(loop.loads);
    if (!stays && tiling.has_dense_lines(operand, loop.extents)) continue;
    total += items_in(tiling.tile, operand) * item_bytes(operand.type);
  }
  return total;
}

}  // namespace

std::optional<CpuTiling> following_tiling(const Loop& loop) {
  if (loop.has_rows() || loop.is_indexed() || loop.stores.size() != 1 || loop.rank() == 0)
    return {};
  std::vector<Traversal> loads = traversals_of(loop, false);
  const Traversal store = loads.front();
  std::erase_if(loads, [](const Traversal& access) { return access.is_store || access.reuse > 1; });
  const auto differs = [&](const Traversal& load) { return load.axes != loads[0].axes; };
  if (loads.empty() || std::ranges::any_of(loads, differs)) return {};
  int64_t staged_bytes = 0;
  for (const Traversal& load : loads) staged_bytes += item_bytes(load.operand->type);
  const int64_t items = kFollowingTileBytes / staged_bytes;
  TileSearch search(loop, items, std::numeric_limits<int64_t>::max());
  search.lengthen_runs({store}, std::min(kFollowingRunBytes,
                                         kMaxFollowingRunItems * item_bytes(store.operand->type)));
  search.lengthen_runs(loads, kFollowingTileBytes);
  CpuTiling tiling{
      .kind = KernelKind::Tiles, .tile = std::move(search).balanced(), .order = loads[0].axes};
  assign_axes(loop, tiling);
  if (!has_whole_lines(loop, tiling.tile, *store.operand)) return {};
  return tiling;
}

bool CpuTiling::varies_along_columns(const Operand& operand) const {
  return std::ranges::any_of(columns, [&](int axis) { return operand.strides_bytes[axis] != 0; });
}

bool CpuTiling::has_dense_lines(const Operand& operand, const Dims& loop_extents) const {
  int64_t run = item_bytes(operand.type);
  for (const int axis : columns) {
    if (operand.strides_bytes[axis] != run) return false;
    if (axis != columns.back() && tile[axis] != loop_extents[axis]) return false;
    run *= tile[axis];
  }
  return true;
}

CpuTiling choose_tiling(const Loop& loop, const TilingRequest& request) {
  const int walks = request.walks;
  const int64_t max_bytes = request.uncached || walks > 1 ? kMaxUncachedBytes : kMaxStagedBytes;
  const bool reduces = loop.has_rows();
  const int rank = loop.rank();
  std::vector<Traversal> accesses = traversals_of(loop, request.streams);
  const auto largest = std::ranges::min_element(accesses, {}, &Traversal::reuse);
  const bool moves = largest != accesses.end();
  const int64_t item = moves ? item_bytes(largest->operand->type) : 1;

  KernelKind kind = KernelKind::Reduce;
  bool folds_columns = false;
  if (reduces) {
    folds_columns = request.folds_columns.value_or(moves ? should_fold_columns(loop, *largest)
                                                         : loop.kept_size() < kChunkItems);
  } else {
    const bool disagree = std::ranges::any_of(accesses, [&](const Traversal& access) {
      return access.axes[0] != rank - 1 && access.operand->moves_along(rank - 1);
    });
    kind = request.map_kind.value_or(disagree ? KernelKind::Tiles : KernelKind::Rows);
    if (request.map_kind == KernelKind::Rows) accesses.clear();
  }

  // Such a loop runs as fast as memory if its totals stay in L1, and so does what it prefetches: a
  // little of each long line, or the whole of the next tile.
  const bool folds_long_lines = reduces && !folds_columns && walks == 1 && request.uncached &&
                                !request.searches_runs && loads_have_long_lines(loop, accesses);
  const int64_t min_items = kMinTileBytes / item;
  const int64_t size = loop.size();
  const bool is_cheap = kind == KernelKind::Rows && !request.uncached &&
                        std::ranges::none_of(loop.body.steps, is_costly);
  const int64_t whole_row = walks > 1 ? loop.reduced_size() : 1;
  int64_t max_items = std::min(
      {max_bytes / item, std::max({size / kMinTiles, min_items, whole_row}), request.max_items});
  max_items = std::max<int64_t>(max_items >> request.squeeze, 1);
  // Threads cannot share a scan's row, so they must have several tiles of rows.
  const int64_t most_rows =
      loop.body.first_scan() == nullptr
          ? kMaxKeptItems
          : std::clamp(loop.kept_size() / kMinTiles, folds_columns ? 1 : kMinLongLineBytes / item,
                       kMaxKeptItems);
  const int64_t max_kept = reduces ? std::max<int64_t>(most_rows >> request.squeeze, 1)
                                   : std::numeric_limits<int64_t>::max();
  for (;; max_items /= 2) {
    TileSearch search(loop, max_items, max_kept);
    if (request.is_parted) search.take_whole(loop.kept_rank - 1);
    if (reduces && folds_columns) {
      search.fill(0, loop.kept_rank, rows_in_a_line(loop, accesses));
      search.fill(loop.kept_rank, rank, std::max(kMinRaggedWidth, whole_row));
    } else if (folds_long_lines) {
      const int halvings = loop.extents[loop.kept_rank - 1] * item < kMinFollowedLineBytes ? 1 : 0;
      search.fill(0, loop.kept_rank,
                  kTotalsBytes / std::max<int64_t>(total_bytes(loop.body), 1) >> halvings);
      search.fill(loop.kept_rank, rank, kMinFoldedLines >> halvings);
    } else if (reduces) {
      search.fill(0, loop.kept_rank, 2 * kChunkItems);
      const bool row_fits = whole_row * 2 * kChunkItems <= max_items;
      search.fill(loop.kept_rank, rank, std::max(kMinFoldedLines, row_fits ? whole_row : 1));
    }
    if (request.searches_runs) {
      if (!reduces) search.fill(0, rank, kChunkItems);
      search.minimize_traffic(accesses, request.core_cache_bytes * 7 / 8);
    } else {
      search.lengthen_runs(accesses, kLongRunBytes);
    }
    search.fill(0, rank, is_cheap ? std::max(min_items, size / kMinCheapTiles) : min_items);
    if (request.uncached && folds_columns && walks == 1 && search.complete_rows())
      search.fill(0, loop.kept_rank, kMinFoldedLines);

    CpuTiling tiling{
        .kind = kind, .tile = std::move(search).balanced(), .folds_columns = folds_columns};
    assign_axes(loop, tiling);
    const int64_t resident = resident_bytes(loop, tiling, walks > 1);
    const bool fits = resident <= max_bytes * 5 / 4 &&
                      (!request.uncached || resident + 2 * cached_bytes(tiling.tile, accesses) <=
                                                request.core_cache_bytes);
    if (fits || request.searches_runs) return tiling;
  }
}

Block choose_block(Block plane, int64_t live_bytes_per_item, bool wants_lines,
                   int64_t fetched_bytes_per_item) {
  const int64_t live = std::max<int64_t>(live_bytes_per_item, 1);
  const int64_t in_cache =
      std::max(kLiveBytes / live, std::min(kMaxLiveBytes / live, kShortBlockItems));
  const auto fitting = static_cast<uint64_t>(std::min(
      in_cache, fetched_bytes_per_item > 0 ? kMaxFetchedBytes / fetched_bytes_per_item : in_cache));
  const int64_t items =
      std::clamp<int64_t>(std::bit_floor(fitting), kMinBlockItems, kMaxBlockItems);

  const int64_t min_lines = std::min(plane.lines, wants_lines ? kMinFoldedLines : 1);
  const int64_t max_width = round_up(items / min_lines, kChunkItems);
  const int64_t width =
      round_up(ceil_div(plane.width, ceil_div(plane.width, max_width)), kChunkItems);
  return {std::min(plane.lines, std::max(items / width, min_lines)), width};
}

}  // namespace strided::cpu
