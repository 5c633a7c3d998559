// Rewrites, in place, the nodes that hide simpler ones from lowering.
#pragma once

#include "mlx/array.h"

namespace strided {

namespace mx = mlx::core;

// Makes the outputs of a DivMod two ops, and the pieces of a Split slices, so that each can join a
// region. A Split is left alone unless its operand could join too.
void separate_siblings(const mx::array& array);

// Replaces a call of an mx.compile'd function with its steps, if all are in the op table.
void inline_compiled(const mx::array& array);

}  // namespace strided
