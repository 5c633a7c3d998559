#include "cpu/run/prefetcher.h"

#include <algorithm>

namespace strided::cpu {
namespace {

// Fetched without a pause (layouts benchmark, Zen 5).
constexpr int64_t kMaxPieceBytes = 1024;

}  // namespace

void Prefetcher::begin(const Footprints& footprints, const Position& position) {
  work_of_shape_[shape_] = work_;
  shape_ = position.tile->shape;
  const int64_t expected = work_of_shape_[shape_] != 0 ? work_of_shape_[shape_] : work_;
  work_ = due_ = 0;
  pace_ = (expected << kPaceBits) / std::max<int64_t>(footprints.bytes, 1);
  position_ = &position;
  footprint_ = footprints.each.data();
  end_ = footprint_ + footprints.each.size();
  taken_bytes_ = 0;
  enter_footprint();
}

void Prefetcher::enter_footprint() {
  for (; footprint_ != end_; ++footprint_) {
    run_ = position_->at(footprint_->start, *position_->next_tile);
    if (run_ == position_->at(footprint_->start)) continue;
    for (size_t i = 0; i < footprint_->axes.size(); ++i)
      steps_left_[i] = footprint_->axes[i].extent;
    return;
  }
  due_ = kNever;
}

[[gnu::always_inline]] inline void Prefetcher::enter_next_run() {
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
void Prefetcher::fetch_with() {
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

void Prefetcher::fetch() {
  position_->prefetch == Prefetch::ToFirstLevel ? fetch_with<3>() : fetch_with<2>();
}

}  // namespace strided::cpu
