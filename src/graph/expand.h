// Rewrites, in place, the nodes that hide simpler ones from lowering.
#pragma once

#include "graph/cost.h"
#include "mlx/array.h"

namespace strided {

namespace mx = mlx::core;

// Makes the outputs of a DivMod two ops, and the pieces of a Split slices, so that each can join a
// region. A Split is left alone unless its operand could join too, and gain by it.
void separate_siblings(const mx::array& array, const CostRule& cost);

}  // namespace strided
