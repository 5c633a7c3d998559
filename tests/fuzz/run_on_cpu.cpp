#include "run_on_cpu.h"

#include <numeric>

#include "cpu/kernel.h"
#include "cpu/leaves.h"
#include "ledger.h"

// In place of instruction_sets.cpp.
namespace strided::cpu {
const Leaves& leaves() { return baseline::kLeaves; }
std::string instruction_set() { return "baseline"; }
}  // namespace strided::cpu

namespace strided::fuzz {
namespace {

constexpr int64_t kMaxBytes = int64_t{1} << 22;

using Buffer = std::vector<std::byte>;

Buffer result_of(const Binding& binding, const Dims& buffer_bytes, const Overrides& overrides,
                 std::byte filler, int threads) {
  std::vector<Buffer> buffers;
  std::vector<std::byte*> starts;
  uint32_t noise = 1;
  for (const int64_t bytes : buffer_bytes) {
    Buffer& buffer = buffers.emplace_back(bytes, filler);
    starts.push_back(buffer.data());
    if (buffers.size() == buffer_bytes.size()) break;  // the last is the result's, unless donated
    for (std::byte& byte : buffer) byte = static_cast<std::byte>((noise = noise * 69069 + 1) >> 24);
  }
  cpu::set_thread_count(threads);
  for (const Loop& loop : binding.loops) cpu::run(*cpu::prepare(loop, overrides), starts);
  return std::move(buffers[binding.result.buffer]);
}

}  // namespace

void run_on_cpu(const Binding& binding, const Dims& buffer_bytes, const Overrides& overrides) {
  if (std::reduce(buffer_bytes.begin(), buffer_bytes.end()) > kMaxBytes) return;
  require(result_of(binding, buffer_bytes, overrides, std::byte{0x00}, 1) ==
              result_of(binding, buffer_bytes, overrides, std::byte{0xff}, 3),
          "the CPU writes every item, with any number of threads");
}

}  // namespace strided::fuzz
