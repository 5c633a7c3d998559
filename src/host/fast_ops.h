// The nodes that `mx.fast` makes on a GPU, and their gradients.
#pragma once

#include <optional>
#include <string_view>

#include "host/nodes.h"

namespace strided {

struct FastOp {
  enum Kind : uint8_t {
    RmsNorm,            // x, weight
    RmsNormGradient,    // x, weight, cotangent. It has a result for each of the first two
    LayerNorm,          // x, weight, bias
    LayerNormGradient,  // x, weight, bias, cotangent. It has a result for each of the first three
    CrossEntropy,       // logits, targets
    CrossEntropyGradient,  // logits, targets, loss, cotangent
    Rope,                  // x, offset, and perhaps periods. Its gradient turns the other way
  };
  Kind kind;
  float eps = 0;
  int dims = 0;
  bool traditional = false;
  float base = 1;
  float scale = 1;
  bool forward = true;

  bool operator==(const FastOp&) const = default;
};

// Nothing unless the pending node is one, with the operands and results that we know.
std::optional<FastOp> fast_op_of(const mx::array& node);

// For tests: on the CPU, MLX spells these ops out. This node has their gradients, and must be
// opened, since it cannot be evaluated.
mx::array stand_in_for_fast_op(std::string_view name, FastOp op, Arrays inputs);

}  // namespace strided
