#pragma once

#include "loop/bind.h"
#include "loop/kernel_kind.h"

namespace strided::fuzz {

// Runs the loops on buffers of exactly `buffer_bytes`, whose bounds ASan watches, unless they are
// too large. The result must not depend on what its buffer held, or on the number of threads.
// Returns the results' buffers, or none if they are too large.
std::vector<std::vector<std::byte>> run_on_cpu(const BoundProgram& bound, const Dims& buffer_bytes,
                                               const Overrides& overrides);

}  // namespace strided::fuzz
