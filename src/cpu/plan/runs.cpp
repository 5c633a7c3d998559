#include "cpu/plan/runs.h"

#include <algorithm>
#include <cstdlib>

#include "cpu/plan/units.h"
#include "loop/simplify.h"

namespace strided::cpu {
namespace {

// These were set with the sweep benchmark, on a Zen 5 EPYC.

// What starting a run costs: a line that it shares with its neighbour, and a wait.
constexpr int64_t kRunStartBytes = 96;
// A store that does not stream first reads its line.
constexpr double kCachedStoreWeight = 1.5;

}  // namespace

std::vector<Traversal> traversals_of(const Loop& loop, bool streams) {
  const int64_t size = loop.size();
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
    const int64_t stride = access.operand->distance(axis);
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
  const auto items = static_cast<double>(volume(tile));
  double total = 0;
  for (const Traversal& access : accesses) {
    const Runs runs(tile, access);
    const auto own_items = static_cast<double>(volume(tile, access.axes));
    // An operand that several tiles share comes from memory once.
    const double fraction = items / own_items / static_cast<double>(access.reuse);
    const double weight = access.is_store && !runs.streams ? kCachedStoreWeight : 1;
    total += static_cast<double>(runs.count * (runs.bytes + kRunStartBytes)) * fraction * weight;
  }
  return total;
}

}  // namespace strided::cpu
