#include "cpu/plan/runs.h"

#include <algorithm>
#include <cstdlib>
#include <functional>
#include <limits>
#include <numeric>

#include "cpu/plan/units.h"
#include "loop/simplify.h"

namespace strided::cpu {
namespace {

// These were set with the sweep benchmark, on a Zen 5 EPYC.

// What starting a run costs: a line that it shares with its neighbour, and a wait.
constexpr int64_t kRunStartBytes = 96;
// A store that does not stream first reads its line.
constexpr double kCachedStoreWeight = 1.5;
constexpr int64_t kMaxSearchedRunBytes = 1024;
// Bounds the time to plan.
constexpr int kMaxTries = 1000;

int64_t product(const Dims& sides, int count) {
  return std::accumulate(sides.begin(), sides.begin() + count, int64_t{1}, std::multiplies{});
}

class RunSearch {
 public:
  RunSearch(const Loop& loop, const std::vector<Traversal>& accesses, const TileLimits& limits)
      : loop_(loop), accesses_(accesses), limits_(limits) {}

  Dims best_from(const Dims& start) && {
    best_ = start;
    search(start, 0);
    return std::move(best_);
  }

 private:
  void search(Dims tile, size_t index) {
    if (index == accesses_.size()) return judge(tile);
    const Traversal& access = accesses_[index];
    const auto is_partial = [&](int axis) { return tile[axis] < loop_.extents[axis]; };
    while (fits(tile) && ++tries_ <= kMaxTries) {
      search(tile, index + 1);
      const auto axis = std::ranges::find_if(access.axes, is_partial);
      if (axis == access.axes.end() || Runs(tile, access).bytes >= kMaxSearchedRunBytes) return;
      // Doubling must not leave a sliver.
      const int64_t extent = loop_.extents[*axis];
      tile[*axis] = tile[*axis] * 5 / 2 >= extent ? extent : tile[*axis] * 2;
    }
  }

  void judge(const Dims& tile) {
    const double cost =
        traffic_bytes(tile, accesses_) / static_cast<double>(product(tile, loop_.rank()));
    if (cost >= best_cost_) return;
    best_cost_ = cost;
    best_ = tile;
  }

  [[nodiscard]] bool fits(const Dims& tile) const {
    int64_t bytes = 0;
    for (const Traversal& access : accesses_) {
      int64_t own = item_bytes(access.operand->type);
      for (const int axis : access.axes) own *= tile[axis];
      bytes += own;
    }
    return product(tile, loop_.kept_rank) <= limits_.kept_items &&
           std::max(bytes, product(tile, loop_.rank())) <= limits_.item_bytes &&
           cached_bytes(tile, accesses_) <= limits_.cached_bytes;
  }

  const Loop& loop_;
  const std::vector<Traversal>& accesses_;
  const TileLimits& limits_;
  Dims best_;
  double best_cost_ = std::numeric_limits<double>::infinity();
  int tries_ = 0;
};

}  // namespace

std::vector<Traversal> traversals_of(const Loop& loop, bool streams) {
  const int64_t size = loop.kept_size() * loop.reduced_size();
  std::vector<Traversal> accesses;
  accesses.reserve(loop.operand_count());
  for (int i = loop.operand_count() - 1; i >= 0; --i) {
    const Operand& operand = loop.operand(i);
    const int64_t items = loop.items(operand);
    if (operand.buffer == kNoBuffer || items == 1) continue;
    const bool is_store = i >= std::ssize(loop.loads);
    accesses.push_back(
        {&operand, axes_by_stride(operand), size / items, is_store, is_store && streams});
  }
  return accesses;
}

Runs::Runs(const Dims& tile, const Traversal& access) : bytes(item_bytes(access.operand->type)) {
  for (const int axis : access.axes) {
    const int64_t stride = std::abs(access.operand->strides_bytes[axis]);
    if (count == 1 && stride < bytes + kLineBytes) {
      bytes += (tile[axis] - 1) * stride;
    } else {
      count *= tile[axis];
    }
  }
  streams = access.may_stream && bytes >= kMinStreamedRunBytes;
}

bool starts_lines(const Loop& loop, const Dims& tile, const Operand& store) {
  int64_t edges = store.offset_bytes;
  for (int axis = 0; axis < loop.rank(); ++axis) {
    if (tile[axis] < loop.extents[axis]) edges |= store.strides_bytes[axis] * tile[axis];
  }
  return edges % kLineBytes == 0;
}

bool has_whole_lines(const Loop& loop, const Dims& tile, const Operand& store) {
  int64_t run = item_bytes(store.type);
  int64_t edges = 0;
  bool is_cut = false;
  for (const int axis : axes_by_stride(store)) {
    if (!is_cut && store.strides_bytes[axis] == run) {
      run *= loop.extents[axis];
      is_cut = tile[axis] < loop.extents[axis];
    } else {
      edges |= store.strides_bytes[axis];
      is_cut = true;
    }
  }
  return (edges | run) % kLineBytes == 0 && starts_lines(loop, tile, store);
}

int64_t cached_bytes(const Dims& tile, const std::vector<Traversal>& accesses) {
  int64_t total = 0;
  for (const Traversal& access : accesses) {
    const Runs runs(tile, access);
    if (!runs.streams) total += runs.count * (runs.bytes + kLineBytes);
  }
  return total;
}

double traffic_bytes(const Dims& tile, const std::vector<Traversal>& accesses) {
  const auto items = static_cast<double>(product(tile, static_cast<int>(tile.size())));
  double total = 0;
  for (const Traversal& access : accesses) {
    const Runs runs(tile, access);
    double own_items = 1;
    for (const int axis : access.axes) own_items *= static_cast<double>(tile[axis]);
    // An operand that several tiles share comes from memory once.
    const double fraction = items / own_items / static_cast<double>(access.reuse);
    const double weight = access.is_store && !runs.streams ? kCachedStoreWeight : 1;
    total += static_cast<double>(runs.count * (runs.bytes + kRunStartBytes)) * fraction * weight;
  }
  return total;
}

Dims search_runs(const Loop& loop, const std::vector<Traversal>& accesses, const Dims& start,
                 const TileLimits& limits) {
  return RunSearch(loop, accesses, limits).best_from(start);
}

}  // namespace strided::cpu
