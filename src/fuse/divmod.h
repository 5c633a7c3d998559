// An integer DivMod that cannot end the process, for a node that must keep both its outputs.
#pragma once

#include "mlx/array.h"

namespace strided {

namespace mx = mlx::core;

// Gives the node, in place, a primitive that runs our two kernels.
void guard_divmod(const mx::array& array);

}  // namespace strided
