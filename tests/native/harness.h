// What the native tests share.
#pragma once

#include <cstddef>
#include <cstring>
#include <functional>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

#include "loop/kernel_kind.h"
#include "loop/loop.h"

namespace strided::test {

struct Options {
  uint64_t seed = 1;
  int effort = 100;  // in percent of the default number of cases
};

inline void require(bool holds, const std::string& message) {
  if (!holds) throw std::runtime_error(message);
}

using Buffer = std::vector<std::byte>;

// A loop and its memory. Buffers have no slack, so that a sanitizer sees any access outside.
struct Case {
  Loop loop;
  std::vector<Buffer> buffers;
  Overrides overrides;
};

using Runner = std::function<void(std::span<std::byte* const> buffers)>;

// Runs on a copy of the buffers, placed `shift` bytes after a cache line's start, and returns it.
std::vector<Buffer> run_case(const Case& test, int shift, const Runner& runner);
std::vector<Buffer> run_case(const Case& test, int shift = 0);
std::string describe(const Case& test);

template <typename T>
Buffer to_buffer(const std::vector<T>& items) {
  const auto* bytes = reinterpret_cast<const std::byte*>(items.data());
  return {bytes, bytes + items.size() * sizeof(T)};
}

template <typename T>
std::vector<T> to_items(const Buffer& buffer) {
  std::vector<T> items(buffer.size() / sizeof(T));
  std::memcpy(items.data(), buffer.data(), buffer.size());
  return items;
}

// One step over dense operands, which are in buffers 0, 1 and so on. The result is in the last.
Case dense_map(Step step, const std::vector<Type>& types, std::vector<Buffer> operands);

void test_random_loops(const Options& options);
void test_large_loops(const Options& options);
void test_candidate_plans(const Options& options);
void test_small_caches(const Options& options);
void test_every_op(const Options& options);
void test_merged_steps(const Options& options);
void test_ulp_bound(const Options& options);
void test_long_sums(const Options& options);
void test_autotuning(const Options& options);
void test_pool(const Options& options);
void test_disk_cache(const Options& options);
void test_fork(const Options& options);

}  // namespace strided::test
