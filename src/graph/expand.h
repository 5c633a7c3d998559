// Rewrites, in place, the nodes that hide simpler ones from lowering.
#pragma once

#include "graph/cost.h"
#include "mlx/array.h"

namespace strided {

namespace mx = mlx::core;

// An mx::array is a handle, so every holder of `array` sees the change.
void become(mx::array array, const mx::array& fresh);

// Whether a transform that is under way may hold the node, and expect its inputs to stay.
bool may_be_on_a_tape(const mx::array& array);

// Makes a call of an mx.compile'd function the nodes of its tape. False if one is not understood.
bool spell_out_compiled(const mx::array& array);

// Makes the outputs of a DivMod two ops, and the pieces of a Split slices, so that each can join a
// region. A Split is left alone unless its operand could join too, and gain by it.
void separate_siblings(const mx::array& array, const CostRule& cost);

}  // namespace strided
