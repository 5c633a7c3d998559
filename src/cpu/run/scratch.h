// Each thread's working memory.
#pragma once

#include <cstddef>
#include <cstdint>
#include <mutex>

#include "cpu/plan/scratch_layout.h"

namespace strided::cpu {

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
