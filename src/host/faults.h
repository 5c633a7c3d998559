// The nodes for which docs/numerics.md promises more than MLX gives: it is inaccurate there, or
// ends the process.
#pragma once

#include "host/meaning.h"

namespace strided {

bool is_unsafe_in_mlx(const Meaning& meaning, const mx::array& array);

// The same for what the node reads.
bool has_unsafe_input(const Meaning& meaning, const mx::array& array);

}  // namespace strided
