// The operands and results with which we know MLX's nodes. A name alone is not enough: up to
// MLX 0.32.3, an integer floor division was a Divide.
#pragma once

#include "host/nodes.h"

namespace strided {

// Whether the node has this many operands and results, all of one dtype that we know.
bool is_uniform(const mx::array& array, size_t operands, size_t results);

// Whether the node's operands and result are those of this kind and op.
bool has_signature(const mx::array& array, NodeKind kind, Op op);

}  // namespace strided
