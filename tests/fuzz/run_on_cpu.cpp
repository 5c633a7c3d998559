#include "run_on_cpu.h"

#include <numeric>

#include "cpu/kernel.h"
#include "cpu/plan/microkernels.h"
#include "cpu/plan/planner.h"
#include "cpu/run/tiles.h"
#include "ledger.h"

namespace strided::fuzz {
namespace {

constexpr int64_t kMaxBytes = int64_t{1} << 22;

using Buffer = std::vector<std::byte>;

// By one of the plans that would be timed if the loop were large.
void run_as_large(const Loop& given, cpu::Prefetch prefetch, std::span<std::byte* const> starts) {
  const cpu::Sizes everything_is_large{0, 0, 0};
  const Loop loop = cpu::adapted(given, everything_is_large);
  auto first = cpu::first_plan(loop, {}, everything_is_large);
  auto plans = cpu::candidate_plans(loop, *first, everything_is_large);
  plans.push_back(std::move(first));
  cpu::run_plan(*plans[loop.kept_size() % plans.size()], prefetch, starts);
}

std::vector<Buffer> result_of(const BoundProgram& bound, const Dims& buffer_bytes, std::byte filler,
                              int threads, const auto& run) {
  std::vector<Buffer> buffers;
  std::vector<std::byte*> starts;
  uint32_t noise = 1;
  for (const int64_t bytes : buffer_bytes) {
    Buffer& buffer = buffers.emplace_back(bytes, filler);
    starts.push_back(buffer.data());
    if (buffers.size() + bound.results.size() > buffer_bytes.size()) continue;  // a result's
    for (std::byte& byte : buffer) byte = static_cast<std::byte>((noise = noise * 69069 + 1) >> 24);
  }
  cpu::set_thread_count(threads);
  for (const Loop& loop : bound.loops) run(loop, starts);
  std::vector<Buffer> results;
  for (const BoundResult& result : bound.results)
    results.push_back(std::move(buffers[result.layout.buffer]));
  return results;
}

}  // namespace

std::vector<Buffer> run_on_cpu(const BoundProgram& bound, const Dims& buffer_bytes,
                               const Overrides& overrides) {
  if (std::reduce(buffer_bytes.begin(), buffer_bytes.end()) > kMaxBytes) return {};
  const auto as_given = [&](const Loop& loop, const auto& starts) {
    cpu::run(*cpu::prepare(loop, overrides), starts);
  };
  const std::vector<Buffer> results = result_of(bound, buffer_bytes, std::byte{0x00}, 1, as_given);
  require(results == result_of(bound, buffer_bytes, std::byte{0xff}, 3, as_given),
          "the CPU writes every item, with any number of threads");
  const auto as_large = [](cpu::Prefetch prefetch) {
    return [=](const Loop& loop, const auto& starts) { run_as_large(loop, prefetch, starts); };
  };
  require(
      result_of(bound, buffer_bytes, std::byte{0x00}, 1, as_large(cpu::Prefetch::None)) ==
          result_of(bound, buffer_bytes, std::byte{0xff}, 3, as_large(cpu::Prefetch::ToFirstLevel)),
      "every candidate plan writes every item, with any prefetching");
  return results;
}

}  // namespace strided::fuzz
