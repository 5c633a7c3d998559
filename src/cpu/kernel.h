// The CPU back end. It knows nothing of MLX.
#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "plan/kernel_kind.h"
#include "plan/loop.h"

namespace strided::cpu {

// A planned loop. It holds no addresses, so it can be cached, and run by many threads at once.
struct Kernel;

// `loop` is simplified. Whatever can fail does so here, because a running task must not throw.
std::shared_ptr<const Kernel> prepare(const Loop& loop, const Overrides& overrides);

PlanSummary summarize(const Kernel& kernel);

// Returns when all stores are done. `buffers` gives the address that each Operand::buffer's
// offsets count from. They may be negative.
void run(const Kernel& kernel, std::span<std::byte* const> buffers) noexcept;

// The threads that share one run, the caller among them. The default is the size of the process's
// affinity mask.
inline constexpr int kMaxThreads = 1024;
int thread_count();
void set_thread_count(int count);

// The instruction sets that this build and this machine have, best first. The first is used, unless
// another is set before any loop is prepared.
std::vector<std::string> instruction_sets();
std::string instruction_set();
void set_instruction_set(const std::string& name);

}  // namespace strided::cpu
