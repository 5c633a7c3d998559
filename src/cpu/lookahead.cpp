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

int64_t lines_of(int64_t piece_bytes) { return ceil_div(piece_bytes, kLineBytes); }

// `lead_bytes` are covered at each coordinate. Gaps of under a line are fetched with the rest.
Footprint cover(const Loop& loop, int index, const Dims& box, int64_t lead_bytes) {
  const Operand& operand = loop.operand(index);
  Footprint footprint{{kFirstOperandBase + index}, lead_bytes};
  for (const int axis : axes_by_stride(operand)) {
    if (box[axis] == 1) continue;
    const int64_t stride = std::abs(operand.strides_bytes[axis]);
    if (operand.strides_bytes[axis] < 0) footprint.start.offset -= (box[axis] - 1) * stride;
    if (footprint.axes.empty() && stride < footprint.piece_bytes + kLineBytes) {
      footprint.piece_bytes += (box[axis] - 1) * stride;
    } else {
      footprint.axes.push_back({box[axis], stride});
    }
  }
  return footprint;
}

void cut_into_pieces(Footprint& footprint) {
  const int64_t pieces = ceil_div(footprint.piece_bytes, kMaxPieceBytes);
  if (pieces == 1 && !footprint.axes.empty()) return;
  footprint.piece_bytes = ceil_div(footprint.piece_bytes, pieces);
  footprint.axes.insert(footprint.axes.begin(), {pieces, footprint.piece_bytes});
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
          distance >= footprint.piece_bytes + kLineBytes) {
        break;
      }
      footprint = cover(loop, first, box, distance + item_bytes(other.type));
    }
    cut_into_pieces(footprint);
    int64_t lines = lines_of(footprint.piece_bytes);
    for (const Footprint::Axis& axis : footprint.axes) lines *= axis.extent;
    footprints.lines += lines;
    footprints.each.push_back(std::move(footprint));
  }
  return footprints;
}

}  // namespace

std::vector<Footprints> plan_footprints(const Loop& loop, const Grid& grid,
                                        const std::vector<bool>& streamed) {
  std::vector<int> operands;
  for (int i = 0; i < loop.operand_count(); ++i) {
    const Operand& operand = loop.operand(i);
    const Span span = span_of(operand, loop.extents);
    if (operand.buffer != kNoBuffer && !streamed[i] && span.end - span.begin > kMaxResidentBytes)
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
  work_per_line_ = expected / std::max<int64_t>(footprints.lines, 1);
  workspace_ = &workspace;
  footprint_ = footprints.each.data();
  end_ = footprint_ + footprints.each.size();
  enter_footprint();
}

void Lookahead::enter_footprint() {
  for (; footprint_ != end_; ++footprint_) {
    piece_ = workspace_->at(footprint_->start, *workspace_->next_tile);
    if (piece_ == workspace_->at(footprint_->start)) continue;
    for (size_t i = 0; i < footprint_->axes.size(); ++i)
      steps_left_[i] = footprint_->axes[i].extent;
    return;
  }
  due_ = kNever;
}

void Lookahead::fetch() {
  do {
    const auto& [start, piece_bytes, axes] = *footprint_;
    // A prefetch for L2 alone is dropped more often than one for L1 (Zen 5).
    const std::byte* const last = piece_ + piece_bytes - 1;
    for (const std::byte* line = piece_; line < last; line += kLineBytes) __builtin_prefetch(line);
    __builtin_prefetch(last);
    due_ += work_per_line_ * lines_of(piece_bytes);
    size_t axis = 0;
    for (; axis < axes.size() && --steps_left_[axis] == 0; ++axis) {
      steps_left_[axis] = axes[axis].extent;
      piece_ -= (axes[axis].extent - 1) * axes[axis].stride_bytes;
    }
    if (axis < axes.size()) {
      piece_ += axes[axis].stride_bytes;
    } else {
      ++footprint_;
      enter_footprint();
    }
  } while (work_ > due_);
}

}  // namespace strided::cpu
