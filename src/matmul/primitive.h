// Nodes that reduce a matrix product on a GPU without holding it.
#pragma once

#include <string>
#include <vector>

#include "mlx/array.h"

namespace strided::matmul {

namespace mx = mlx::core;

// The operands are a, b, perhaps a bias and, with a weight, a target and a scale. They have one
// rank, and no empty axis. With x = a @ b + bias, `weight` gives the items:
//   "none": x      "exp": scale * exp(x - target)      "equal": scale * (x == target)
// `result` is the name of a reduction, which keeps the last axis; or "items"; or "gradient", which
// is items @ b.T in the shape and dtype of a. "logsumexp" gives the two parts of logsumexp.py.
mx::array product_node(const std::string& result, const std::string& weight,
                       const std::vector<mx::array>& operands);

}  // namespace strided::matmul
