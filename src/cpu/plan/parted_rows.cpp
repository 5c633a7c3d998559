#include "cpu/plan/parted_rows.h"

#include <algorithm>
#include <numeric>

#include "cpu/plan/microkernels.h"
#include "cpu/plan/runs.h"
#include "loop/simplify.h"

namespace strided::cpu {
namespace {

// A longer run fills most of a chunk, and so must the runs that lie side by side (Zen 5).
constexpr int64_t kMaxParts = kChunkItems * 3 / 4;
constexpr int64_t kMinWidth = kChunkItems / 2;
// Hides the cost of joining the parts, each of which is joined to all the others.
constexpr int64_t kMinRunsForEachPart = 4;

}  // namespace

std::optional<Loop> with_parted_rows(const Loop& loop) {
  const int last = loop.rank() - 1;
  if (loop.kept_rank == 0 || loop.kept_rank >= last || loop.is_indexed()) return std::nullopt;
  const int64_t parts = loop.extents[last];
  if (parts > kMaxParts || parts * loop.extents[loop.kept_rank - 1] < kMinWidth ||
      loop.reduced_size() / parts < parts * kMinRunsForEachPart)
    return std::nullopt;
  const std::vector<Traversal> accesses = traversals_of(loop, false);
  const auto largest = std::ranges::min_element(accesses, {}, &Traversal::reuse);
  if (largest == accesses.end()) return std::nullopt;
  const Dims& strides = largest->operand->strides_bytes;
  if (strides[last] != item_bytes(largest->operand->type) ||
      strides[loop.kept_rank - 1] != strides[last] * parts)
    return std::nullopt;
  std::vector<int> order(loop.rank());
  std::iota(order.begin(), order.end(), 0);
  std::rotate(order.begin() + loop.kept_rank, order.end() - 1, order.end());
  Loop parted = loop;
  select_axes(parted, order);
  ++parted.kept_rank;
  return parted;
}

}  // namespace strided::cpu
