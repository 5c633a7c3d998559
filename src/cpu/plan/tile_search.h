// Grows a tile, one axis at a time.
#pragma once

#include <algorithm>
#include <limits>
#include <vector>

#include "cpu/plan/runs.h"
#include "cpu/plan/units.h"

namespace strided::cpu {

// A longer run of memory streams no faster (layouts benchmark, Zen 5).
inline constexpr int64_t kLongRunBytes = 4096;
// A streamed store does not wait for memory, so its runs may be this many times shorter.
inline constexpr int64_t kStreamDiscount = 2;
// Where runs are short, longer ones are worth more than staying in L2 (sweep benchmark, Zen 5).
inline constexpr int64_t kMaxSearchedBytes = 544 << 10;
inline constexpr int64_t kMaxSearchedRunBytes = 1024;
// Bounds the time to plan.
inline constexpr int kMaxTries = 1000;

class TileSearch {
 public:
  TileSearch(const Loop& loop, int64_t max_items, int64_t max_kept)
      : loop_(loop), tile_(loop.rank(), 1), max_items_(max_items), max_kept_(max_kept) {}

  void take_whole(int axis) { tile_[axis] = loop_.extents[axis]; }

  // Grows axes [first, last), innermost first, until they hold `items`.
  void fill(int first, int last, int64_t items) {
    for (int axis = last - 1; axis >= first; --axis) {
      while (volume(tile_, first, last) < items && grow(axis)) {
      }
    }
  }

  // Lengthens the shortest run of memory, again and again.
  void lengthen_runs(std::vector<Traversal> accesses, int64_t wanted_bytes) {
    while (true) {
      auto neediest = accesses.end();
      int64_t shortest = wanted_bytes;
      int growing_axis = 0;
      for (auto access = accesses.begin(); access != accesses.end(); ++access) {
        // A run that is used many times, or streamed, counts as a longer one.
        int64_t run = item_bytes(access->operand->type) * std::min(access->reuse, kLongRunBytes) *
                      (access->may_stream ? kStreamDiscount : 1);
        for (const int axis : access->axes) {
          run *= tile_[axis];
          if (tile_[axis] == loop_.extents[axis]) continue;
          if (run < shortest) {
            neediest = access;
            shortest = run;
            growing_axis = axis;
          }
          break;
        }
      }
      if (neediest == accesses.end()) return;
      if (!grow(growing_axis)) accesses.erase(neediest);
    }
  }

  // Takes the tile with the least traffic for each item, of those that hold this one. It tries each
  // length of run for each operand, and so finds the gains that only the end of an axis brings.
  void minimize_traffic(const std::vector<Traversal>& accesses, int64_t max_cached_bytes) {
    const auto fits = [&](const Dims& tile) {
      int64_t bytes = 0;
      for (const Traversal& access : accesses)
        bytes += volume(tile, access.axes) * item_bytes(access.operand->type);
      return volume(tile, 0, loop_.kept_rank) <= max_kept_ &&
             std::max(bytes, volume(tile)) <= kMaxSearchedBytes &&
             cached_bytes(tile, accesses) <= max_cached_bytes;
    };
    double least = std::numeric_limits<double>::infinity();
    int tries = 0;
    const auto search = [&](const auto& deeper, Dims tile, size_t index) -> void {
      if (index == accesses.size()) {
        const double cost = traffic_bytes(tile, accesses) / static_cast<double>(volume(tile));
        if (cost < least) tile_ = std::move(tile);
        least = std::min(least, cost);
        return;
      }
      const Traversal& access = accesses[index];
      const auto is_partial = [&](int axis) { return tile[axis] < loop_.extents[axis]; };
      while (fits(tile) && ++tries <= kMaxTries) {
        deeper(deeper, tile, index + 1);
        const auto axis = std::ranges::find_if(access.axes, is_partial);
        if (axis == access.axes.end() || Runs(tile, access).bytes >= kMaxSearchedRunBytes) return;
        // Doubling must not leave a sliver.
        const int64_t extent = loop_.extents[*axis];
        tile[*axis] = tile[*axis] * 5 / 2 >= extent ? extent : tile[*axis] * 2;
      }
    };
    search(search, tile_, 0);
  }

  // Takes in the rest of the rows if that is little. Returns whether the tile then holds them.
  bool complete_rows() {
    const auto held = [&] { return volume(tile_, loop_.kept_rank, loop_.rank()); };
    if (held() * 5 / 4 >= loop_.reduced_size())
      fill(loop_.kept_rank, loop_.rank(), loop_.reduced_size());
    return held() == loop_.reduced_size();
  }

  // Evens out the tiles along each axis, so that the last is no sliver.
  Dims balanced() && {
    int ragged_axes = 0;
    for (int axis = loop_.rank() - 1; axis >= 0; --axis) {
      const int64_t extent = loop_.extents[axis];
      int64_t& side = tile_[axis];
      if (extent % side == 0) continue;
      const int64_t count = (extent + side * 3 / 4) / side;
      side = std::min(extent, round_up(ceil_div(extent, count), std::min(side / 2, kChunkItems)));
      if (extent % side != 0 && ++ragged_axes > kMaxRaggedAxes) {
        while (extent % side != 0) --side;
      }
    }
    return std::move(tile_);
  }

 private:
  bool grow(int axis) {
    const int64_t before = tile_[axis];
    tile_[axis] = std::min(2 * before, loop_.extents[axis]);
    // Extents are not powers of two, so the limits give a little.
    const bool fits = volume(tile_) <= max_items_ + max_items_ / 4 &&
                      volume(tile_, 0, loop_.kept_rank) <= max_kept_;
    if (!fits) tile_[axis] = before;
    return tile_[axis] != before;
  }

  const Loop& loop_;
  Dims tile_;
  int64_t max_items_;
  int64_t max_kept_;
};

}  // namespace strided::cpu
