// Nodes that reduce a matrix product on a GPU without holding it.
#pragma once

#include <string>
#include <vector>

#include "mlx/array.h"

namespace strided::matmul {

namespace mx = mlx::core;

// A max, min, argmax, argmin or logsumexp along the last axis of a @ b + bias, which it keeps.
// The operands are a, b and perhaps the bias. They have one rank, and no empty axis. A logsumexp
// gives the two parts of logsumexp.py, and a max or a min is followed by the number of its ties.
mx::array product_node(const std::string& fold, const std::vector<mx::array>& operands);

}  // namespace strided::matmul
