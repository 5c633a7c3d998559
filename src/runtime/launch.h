// Hands a plan's kernels to a stream.
#pragma once

#include "runtime/call.h"

namespace strided {

// Gives the outputs their memory, and starts the work that fills it.
void launch(Call call, const mx::Stream& stream);

}  // namespace strided
