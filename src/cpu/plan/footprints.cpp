#include "cpu/plan/footprints.h"

#include <algorithm>
#include <cstdlib>

#include "loop/simplify.h"

namespace strided::cpu {
namespace {

// An operand this small stays in L2 by itself.
constexpr int64_t kMaxResidentBytes = 128 << 10;

// `lead_bytes` are covered at each coordinate. Gaps of under a line are fetched with the rest.
Footprint cover(const Loop& loop, int index, const Dims& box, int64_t lead_bytes) {
  const Operand& operand = loop.operand(index);
  Footprint footprint{{kFirstOperandBase + index}, lead_bytes};
  for (const int axis : axes_by_stride(operand)) {
    if (box[axis] == 1) continue;
    const int64_t stride = std::abs(operand.strides_bytes[axis]);
    if (operand.strides_bytes[axis] < 0) footprint.start.offset -= (box[axis] - 1) * stride;
    if (footprint.axes.empty() && stride < footprint.run_bytes + kLineBytes) {
      footprint.run_bytes += (box[axis] - 1) * stride;
    } else {
      footprint.axes.push_back({box[axis], stride});
    }
  }
  return footprint;
}

Footprints footprints_of(const Loop& loop, const Dims& box, const std::vector<int>& operands) {
  Footprints footprints;
  for (auto next = operands.begin(); next != operands.end();) {
    const int first = *next++;
    const Operand& lowest = loop.operand(first);
    Footprint footprint = cover(loop, first, box, item_bytes(lowest.type));
    // Operands that are interleaved share one footprint.
    for (; next != operands.end(); ++next) {
      const Operand& other = loop.operand(*next);
      const int64_t distance = other.offset_bytes - lowest.offset_bytes;
      if (other.buffer != lowest.buffer || other.strides_bytes != lowest.strides_bytes ||
          distance >= footprint.run_bytes + kLineBytes) {
        break;
      }
      footprint = cover(loop, first, box, distance + item_bytes(other.type));
    }
    int64_t bytes = footprint.run_bytes;
    for (const Footprint::Axis& axis : footprint.axes) bytes *= axis.extent;
    footprints.bytes += bytes;
    footprints.each.push_back(std::move(footprint));
  }
  return footprints;
}

}  // namespace

std::vector<Footprints> plan_footprints(const Loop& loop, const Grid& grid,
                                        const std::vector<bool>& skipped) {
  std::vector<int> operands;
  for (int i = 0; i < loop.operand_count(); ++i) {
    const Operand& operand = loop.operand(i);
    const Span span = span_of(operand, loop.extents);
    if (operand.buffer != kNoBuffer && !operand.jumps && !skipped[i] &&
        span.end - span.begin > kMaxResidentBytes)
      operands.push_back(i);
  }
  std::ranges::sort(operands, {}, [&](int i) {
    return std::pair(loop.operand(i).buffer, loop.operand(i).offset_bytes);
  });
  std::vector<Footprints> result;
  for (const Dims& box : grid.boxes()) result.push_back(footprints_of(loop, box, operands));
  return result;
}

}  // namespace strided::cpu
