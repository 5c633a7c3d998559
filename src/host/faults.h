// The nodes for which docs/numerics.md promises more than MLX gives: it is inaccurate there, or
// ends the process.
#pragma once

#include "host/meaning.h"

namespace strided {

bool is_unsafe_in_mlx(const Meaning& meaning, const mx::array& array);

// The same for what the node reads.
bool has_unsafe_input(const Meaning& meaning, const mx::array& array);

// Whether a kernel that `mx.compile` makes of this pending node and its neighbours fails to build.
bool is_miscompiled(const mx::array& array);

// Gives the operands of a SliceUpdate's vmap one batch size, which MLX 0.32.4 does not.
void batch_update(Arrays& args, std::vector<int>& axes, const mx::Stream& stream);

}  // namespace strided
