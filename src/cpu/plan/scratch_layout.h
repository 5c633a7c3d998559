// Where a plan keeps its values in a thread's working memory.
#pragma once

#include "cpu/plan/tiling.h"

namespace strided::cpu {

inline constexpr int64_t kScratchBytes = 1 << 20;

// Hands out offsets into scratch while a kernel is planned.
class ScratchLayout {
 public:
  int64_t reserve(int64_t bytes) {
    const int64_t offset = size_;
    // The spare lines take the reads past a last chunk, and keep equal sizes in different sets.
    size_ += round_up(bytes, kLineBytes) + 5 * kLineBytes;
    return offset;
  }
  [[nodiscard]] int64_t size() const { return size_; }

 private:
  int64_t size_ = 0;
};

}  // namespace strided::cpu
