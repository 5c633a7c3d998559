// Reductions in a shapeless trace, whose later calls may give an axis any length.
#pragma once

#include "fuse/walk.h"

namespace strided {

// MLX's Reduce ends the process if each row has one item. This gives such nodes, among those that
// only `roots` keep alive, a primitive that does not.
void guard_reductions(ArrayRefs roots);

// The maximum or minimum that has the operand and the axes of `sum`, a pending node. MLX can
// evaluate it over an empty axis, but does not build it there.
mx::array extremum_like(const mx::array& sum, bool is_maximum);

}  // namespace strided
