// What a plan may read, and what it has written. No buffer is allocated, so inputs can be huge.
#pragma once

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <vector>

#include "gpu/plan/planner.h"

namespace strided::fuzz {

using namespace gpu;

inline void require(bool holds, const char* rule) {
  if (holds) return;
  std::fprintf(stderr, "broken rule: %s\n", rule);
  std::abort();
}

class Ledger {
 public:
  // `buffer_bytes` has the result's buffer too.
  Ledger(Dims buffer_bytes, Span result)
      : buffer_bytes_(std::move(buffer_bytes)),
        start_(result.begin),
        result_(result.end - start_) {}

  void new_scratch(int64_t bytes) { scratch_.assign(bytes, 0); }

  void touch(int buffer, int64_t address, int64_t bytes) const {
    const int64_t size = buffer == kScratchBuffer ? std::ssize(scratch_) : buffer_bytes_[buffer];
    require(address >= 0 && address + bytes <= size, "an access stays inside its buffer");
  }

  void use(int buffer, int64_t address) const {
    require(buffer != kScratchBuffer || scratch_[address] != 0, "scratch is written before use");
  }

  void write(int buffer, int64_t address, int64_t bytes) {
    std::vector<char>& written = buffer == kScratchBuffer ? scratch_ : result_;
    if (buffer != kScratchBuffer) address -= start_;
    require(address >= 0 && address + bytes <= std::ssize(written), "a store is inside the result");
    for (int64_t i = address; i < address + bytes; ++i) {
      require(written[i]++ == 0, "no item is written twice");
    }
  }

  void finish() const { require(std::ranges::count(result_, 0) == 0, "every item is written"); }

 private:
  Dims buffer_bytes_;
  int64_t start_;
  std::vector<char> result_;
  std::vector<char> scratch_;
};

}  // namespace strided::fuzz
