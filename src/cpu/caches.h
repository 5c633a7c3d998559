// The sizes of this machine's caches.
#pragma once

#include "plan/cpu_tiling.h"

namespace strided::cpu {

// A size that the system does not tell, or that is past the default, is the default.
const Caches& machine_caches();

}  // namespace strided::cpu
