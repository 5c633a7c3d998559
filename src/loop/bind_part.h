// From one part of a program and its arrays' strides to a loop's operands and steps.
#pragma once

#include "loop/bind.h"

namespace strided {

Operand bind_place(const Place& place, const Layout& layout, Type type);

// The loop has the part's own axes, and no stores yet. A part that updates needs its `result`.
Loop bind_loads(const Part& part, const std::vector<Layout>& inputs, const Layout& result = {});

// Gives the loop a store in each of these layouts, and simplifies it.
void bind_stores(Loop& loop, const Part& part, const std::vector<Layout>& layouts);

}  // namespace strided
