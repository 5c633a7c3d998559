// Builds MLX's own nodes.
#pragma once

#include <vector>

#include "host/nodes.h"

namespace strided {

mx::array apply(Op op, const std::vector<mx::array>& args, const mx::Stream& stream);

// For example a sum, which keeps its axes, and a cumsum.
mx::array fold(Op op, const mx::array& a, const std::vector<int>& axes, const mx::Stream& s);
mx::array scan(Op op, const mx::array& a, int axis, bool reverse, bool inclusive,
               const mx::Stream& s);

// A fresh node that does what a region's node does.
mx::array rebuild(const Node& node, const std::vector<mx::array>& args, const mx::Stream& s);

// A fresh node with the meaning of `array`, which has one, over other operands.
mx::array remake(const mx::array& array, const std::vector<mx::array>& args,
                 const mx::Stream& stream);

// An mx::array is a handle, so every holder of `array` sees the change.
void become(mx::array array, const mx::array& fresh);

}  // namespace strided
