#include "cpu/lookahead.h"

#include <algorithm>
#include <cstdlib>

#include "cpu/workspace.h"
#include "plan/simplify.h"

namespace strided::cpu {
namespace {

// Fetched without a pause (layouts benchmark, Zen 5).
constexpr int64_t kMaxPieceBytes = 1024;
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
    if (operand.buffer != kNoBuffer && !skipped[i] && span.end - span.begin > kMaxResidentBytes)
      operands.push_back(i);
  }
  std::ranges::sort(operands, {}, [&](int i) {
    return std::pair(loop.operand(i).buffer, loop.operand(i).offset_bytes);
  });
  std::vector<Footprints> result;
  for (const Dims& box : grid.boxes()) result.push_back(footprints_of(loop, box, operands));
  return result;
}

void Lookahead::begin(const Footprints& footprints, const Workspace& workspace) {
  work_of_shape_[shape_] = work_;
  shape_ = workspace.tile->shape;
  const int64_t expected = work_of_shape_[shape_] != 0 ? work_of_shape_[shape_] : work_;
  work_ = due_ = 0;
  pace_ = (expected << kPaceBits) / std::max<int64_t>(footprints.bytes, 1);
  workspace_ = &workspace;
  footprint_ = footprints.each.data();
  end_ = footprint_ + footprints.each.size();
  taken_bytes_ = 0;
  enter_footprint();
}

void Lookahead::enter_footprint() {
  for (; footprint_ != end_; ++footprint_) {
    run_ = workspace_->at(footprint_->start, *workspace_->next_tile);
    if (run_ == workspace_->at(footprint_->start)) continue;
    for (size_t i = 0; i < footprint_->axes.size(); ++i)
      steps_left_[i] = footprint_->axes[i].extent;
    return;
  }
  due_ = kNever;
}

[[gnu::always_inline]] inline void Lookahead::enter_next_run() {
  taken_bytes_ = 0;
  const Footprint::Axis* axis = footprint_->axes.data();
  for (int64_t* left = steps_left_.data(); axis != std::to_address(footprint_->axes.end());
       ++axis, ++left) {
    if (--*left != 0) {
      run_ += axis->stride_bytes;
      return;
    }
    *left = axis->extent;
    run_ -= (axis->extent - 1) * axis->stride_bytes;
  }
  ++footprint_;
  enter_footprint();
}

template <int kLocality>
void Lookahead::fetch_with() {
  do {
    const std::byte* const piece = run_ + taken_bytes_;
    const int64_t left = footprint_->run_bytes - taken_bytes_;
    const int64_t bytes = std::min(left, kMaxPieceBytes);
    if (bytes == kMaxPieceBytes) {
#pragma GCC unroll 16
      for (int64_t at = 0; at < kMaxPieceBytes; at += kLineBytes)
        __builtin_prefetch(piece + at, 0, kLocality);
    } else {
      for (int64_t at = 0; at < bytes; at += kLineBytes)
        __builtin_prefetch(piece + at, 0, kLocality);
    }
    due_ += (bytes * pace_) >> kPaceBits;
    taken_bytes_ += bytes;
    if (bytes != left) continue;
    __builtin_prefetch(piece + bytes - 1, 0, kLocality);
    enter_next_run();
  } while (work_ > due_);
}

void Lookahead::fetch() {
  workspace_->prefetch == Prefetch::ToFirstLevel ? fetch_with<3>() : fetch_with<2>();
}

}  // namespace strided::cpu
