// Deals a plan's tiles out to threads.
#pragma once

#include <cstddef>
#include <span>

#include "cpu/plan/plan.h"

namespace strided::cpu {

using Buffers = std::span<std::byte* const>;

void run_plan(const Plan& plan, Prefetch prefetch, Buffers buffers) noexcept;

// One of `slices` nearly equal parts of the plan's work. Together they run it, unless its rows are
// cut into segments: they then fold the first pass, and store nothing. Returns the part's fraction.
double run_slice(const Plan& plan, Prefetch prefetch, Buffers buffers, int64_t slice,
                 int64_t slices) noexcept;

}  // namespace strided::cpu
