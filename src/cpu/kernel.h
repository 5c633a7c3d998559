// The CPU back end. It knows nothing of MLX.
#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "cpu/machine.h"
#include "cpu/run/pool.h"
#include "loop/kernel_kind.h"
#include "loop/loop.h"

namespace strided::cpu {

// A planned loop. It holds no addresses, so it can be cached, and run by many threads at once.
struct Kernel;

// `loop` is simplified. Whatever can fail does so here, because a running task must not throw.
std::shared_ptr<const Kernel> prepare(const Loop& loop, const Overrides& overrides);

PlanSummary summarize(const Kernel& kernel);

// Returns when all stores are done. `buffers` gives the address that each Operand::buffer's
// offsets count from. They may be negative.
void run(const Kernel& kernel, std::span<std::byte* const> buffers) noexcept;

}  // namespace strided::cpu
