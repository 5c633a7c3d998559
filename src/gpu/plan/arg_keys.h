// An arg reduction comes as two passes: the extreme item, then the first position that has it. That
// suits a CPU, which has the row in its cache. A GPU takes one pass over 64-bit keys.
#pragma once

#include "loop/loop.h"

namespace strided::gpu {

Loop with_arg_keys(const Loop& loop);

}  // namespace strided::gpu
