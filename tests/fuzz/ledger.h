// What a plan may read, and what it has written. No buffer is allocated, so inputs can be huge.
#pragma once

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <utility>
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
  // `buffer_bytes` has the results' buffers too.
  explicit Ledger(Dims buffer_bytes) : buffer_bytes_(std::move(buffer_bytes)) {}

  void add_result(int buffer, int64_t start, int64_t bytes, bool is_written) {
    require(
        results_.try_emplace(buffer, Result{start, std::vector<char>(bytes, is_written)}).second,
        "each result has its own buffer");
  }

  void new_scratch(int64_t bytes) { scratch_.assign(bytes, 0); }

  // From here on, any item may be written any number of times.
  void begin_updates() { is_updating_ = true; }

  void touch(int buffer, int64_t address, int64_t bytes) const {
    const int64_t size = buffer == kScratchBuffer ? std::ssize(scratch_) : buffer_bytes_[buffer];
    require(address >= 0 && address + bytes <= size, "an access stays inside its buffer");
  }

  void use(int buffer, int64_t address) const {
    require(buffer != kScratchBuffer || scratch_[address] != 0, "scratch is written before use");
  }

  void write(int buffer, int64_t address, int64_t bytes) {
    std::vector<char>& written = buffer == kScratchBuffer ? scratch_ : results_.at(buffer).written;
    if (buffer != kScratchBuffer) address -= results_.at(buffer).start;
    require(address >= 0 && address + bytes <= std::ssize(written), "a store is inside the result");
    for (int64_t i = address; i < address + bytes; ++i) {
      require(std::exchange(written[i], 1) == 0 || (is_updating_ && buffer != kScratchBuffer),
              "no item is written twice");
    }
  }

  void finish() const {
    for (const auto& [buffer, result] : results_)
      require(std::ranges::count(result.written, 0) == 0, "every item is written");
  }

 private:
  struct Result {
    int64_t start;
    std::vector<char> written;
  };

  Dims buffer_bytes_;
  bool is_updating_ = false;
  std::map<int, Result> results_;
  std::vector<char> scratch_;
};

}  // namespace strided::fuzz
