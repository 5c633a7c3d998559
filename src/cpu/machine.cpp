#include "cpu/machine.h"

#include <unistd.h>

#include <algorithm>
#include <stdexcept>
#include <utility>

#include "cpu/plan/microkernels.h"

namespace strided::cpu {
namespace {

struct InstructionSet {
  std::string name;
  Microkernels microkernels;
};

std::vector<InstructionSet> detect() {
  std::vector<InstructionSet> sets;
#ifdef STRIDED_HAS_AVX512
  if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512cd") &&
      __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512bw") &&
      __builtin_cpu_supports("avx512vl")) {
    sets.push_back({"avx512", avx512::kMicrokernels});
  }
#endif
#ifdef STRIDED_HAS_AVX2
  // Every processor with both of these has F16C too.
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
    sets.push_back({"avx2", avx2::kMicrokernels});
  }
#endif
#ifdef STRIDED_HAS_BASELINE
  sets.push_back({"baseline", baseline::kMicrokernels});
#endif
#ifdef STRIDED_HAS_NEON
  sets.push_back({"neon", neon::kMicrokernels});
#endif
  return sets;
}

const InstructionSet*& chosen() {
  static const auto* set = new InstructionSet(detect().front());  // leaked: kernels outlive exit()
  return set;
}

}  // namespace

const Caches& machine_caches() {
  static const Caches caches = [] {
    Caches found;
#ifdef _SC_LEVEL3_CACHE_SIZE
    constexpr int64_t kMinCredibleBytes = 256 << 10;
    const auto lower = [](int64_t& bytes, int name) {
      if (const int64_t told = sysconf(name); told >= kMinCredibleBytes)
        bytes = std::min(bytes, told);
    };
    lower(found.core_bytes, _SC_LEVEL2_CACHE_SIZE);
    lower(found.shared_bytes, _SC_LEVEL3_CACHE_SIZE);
#endif
    return found;
  }();
  return caches;
}

std::vector<std::string> instruction_sets() {
  std::vector<std::string> names;
  for (const InstructionSet& set : detect()) names.push_back(set.name);
  return names;
}

std::string instruction_set() { return chosen()->name; }

void set_instruction_set(const std::string& name) {
  const std::vector<InstructionSet> sets = detect();
  const auto found = std::ranges::find(sets, name, &InstructionSet::name);
  if (found == sets.end()) {
    throw std::invalid_argument(
        "[mlx_strided] the instruction set must be one that this machine has, got '" + name + "'.");
  }
  delete std::exchange(chosen(), new InstructionSet(*found));
}

const Microkernels& microkernels() { return chosen()->microkernels; }

}  // namespace strided::cpu
