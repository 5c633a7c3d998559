#include "gpu/plan/tile_storage.h"

#include <algorithm>
#include <cstdlib>
#include <span>

namespace strided::gpu {
namespace {

// From benchmarks/sweep.py on an H100; not measured on Metal.
constexpr int64_t kNarrowChunksInRun = 4;

}  // namespace

int64_t Runs::alignment() const {
  const int64_t bits = start_alignment | bytes[0] | bytes[1];
  return bits & -bits;
}

Runs find_runs(const Loop& loop, int operand, const Order& order, const TileShape& tile) {
  const Operand& own = loop.operand(operand);
  const bool is_load = operand < std::ssize(loop.loads);
  Runs runs;
  runs.bytes.fill(item_bytes(own.type));
  int64_t bits = kSectorBytes;
  for (; runs.rank < order.size() && runs.cut_axis < 0; ++runs.rank) {
    const int axis = order[runs.rank];
    const int64_t stride = own.strides_bytes[axis];
    const int64_t most_gap = std::clamp<int64_t>(runs.bytes[0], kWordBytes, kMaxAccessBytes);
    if (is_load ? std::abs(stride) > runs.bytes[0] + most_gap : stride != runs.bytes[0]) break;
    if (tile.counts[axis] > 1) {
      runs.cut_axis = axis;
      bits |= stride * tile.steps[axis];
    }
    for (const int last : {0, 1}) {
      runs.bytes[last] += (tile.lengths[last][axis] - 1) * std::abs(stride);
      runs.lowest_bytes[last] += (tile.lengths[last][axis] - 1) * std::max<int64_t>(-stride, 0);
    }
  }
  for (const int64_t lowest : runs.lowest_bytes) bits |= own.offset_bytes - lowest;
  for (const int axis : std::span(order).subspan(runs.rank)) bits |= own.strides_bytes[axis];
  runs.start_alignment = bits & -bits;
  return runs;
}

Staging stage(const Loop& loop, int operand, const Order& order, const TileShape& tile,
              ChunkWidth chunks) {
  const bool any_layout = chunks == ChunkWidth::AnyLayout;
  const Operand& own = loop.operand(operand);
  const bool is_load = operand < std::ssize(loop.loads);
  Staging staging{.operand = operand,
                  .runs = find_runs(loop, operand, order, tile),
                  .strides_bytes = Dims(loop.rank())};
  const Runs& runs = staging.runs;
  const int64_t alignment = any_layout ? item_bytes(own.type) : runs.alignment();
  const int64_t narrowest = std::max(kWordBytes, item_bytes(own.type));
  int64_t chunk = narrowest;
  while (!any_layout && chunk < kMaxAccessBytes && runs.bytes[0] >= 2 * chunk) chunk *= 2;
  const auto can_narrow = [&] {
    return is_load && chunk > std::max(narrowest, alignment) &&
           runs.bytes[0] < kNarrowChunksInRun * chunk;
  };
  while (chunks == ChunkWidth::Narrow && can_narrow()) chunk /= 2;
  staging.has_narrower_chunk = can_narrow();
  staging.chunk_bytes = static_cast<int>(chunk);
  const int64_t unit = is_load ? chunk : kSectorBytes;
  staging.ragged = alignment < unit || (!is_load && tile.overlap_axis >= 0);
  if (!is_load && staging.ragged) staging.end_items = kSectorBytes / item_bytes(own.type);
  // The most that a load's run starts after its first chunk does.
  const int64_t skew = is_load ? std::max<int64_t>(chunk - runs.start_alignment, 0) : 0;

  // No two runs of a load share a chunk. An odd number of chunks between them spreads a column over
  // the banks.
  int64_t reach = runs.bytes[0] + skew;
  for (size_t i = 0; i < order.size(); ++i) {
    const int axis = order[i];
    int64_t& stride = staging.strides_bytes[axis] = own.strides_bytes[axis];
    if (i < runs.rank || tile.lengths[0][axis] == 1) continue;
    stride = reach + ((stride - reach) & (chunk - 1));
    if ((stride + chunk / 2) / chunk % 2 == 0) stride += chunk;
    staging.outer.push_back(axis);
    reach += (tile.lengths[0][axis] - 1) * stride;
  }
  // The kernel adds the overlap to a store's run itself.
  if (!is_load && tile.overlap_axis >= 0)
    staging.runs.bytes[0] = tile.steps[runs.cut_axis] * own.strides_bytes[runs.cut_axis];
  for (const int last : {0, 1})
    staging.chunks[last] = ceil_div(skew + runs.bytes[last], unit) * (unit / chunk);
  staging.lead_bytes = ceil_div(runs.lowest_bytes[0], chunk) * chunk;
  // The tile starts anywhere in a chunk, and its last run may end in the next.
  const int64_t slack = staging.ragged || staging.lead_bytes > 0 ? 3 * chunk : 0;
  staging.bytes = ceil_div(reach + slack, kMaxAccessBytes) * kMaxAccessBytes;
  return staging;
}

}  // namespace strided::gpu
