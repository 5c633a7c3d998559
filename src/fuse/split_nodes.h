// Rewrites, in place, the nodes that hide simpler ones from lowering.
#pragma once

#include <functional>

#include "fuse/cost.h"

namespace strided {

// Makes a call of an mx.compile'd function the nodes of its tape. False if one is not understood.
bool spell_out_compiled(const mx::array& array);

// Makes the outputs of a DivMod two ops, and the pieces of a Split slices, so that each can join a
// region. A Split is left alone unless its operand could join too, and gain by it.
void split_siblings(
    const mx::array& array, const CostRule& cost,
    const std::function<void()>& before_slicing = [] {});

}  // namespace strided
