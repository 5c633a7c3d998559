// Hands several plans to a stream, in as few launches as it can.
#pragma once

#include <span>

#include "runtime/call.h"

namespace strided {

// As `launch` for each. No call may read what another writes. If this throws, no work has started.
void launch_batch(std::span<const Call> calls, const mx::Stream& stream);

}  // namespace strided
