// Each thread's working memory.
#pragma once

#include <cstddef>
#include <cstdint>
#include <mutex>

#include "plan/cpu_tiling.h"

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

// This thread's scratch, aligned to a cache line, or null if there is no memory for it.
std::byte* thread_scratch() noexcept;

// Scratch for a thread that must go on: its own, or else a turn at the process's one reserve.
class SureScratch {
 public:
  SureScratch() noexcept;
  [[nodiscard]] std::byte* data() const { return data_; }

 private:
  std::byte* data_;
  std::unique_lock<std::mutex> turn_;
};

}  // namespace strided::cpu
