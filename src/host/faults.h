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

}  // namespace strided
