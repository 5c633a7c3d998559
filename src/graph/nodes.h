// Reads MLX's nodes as region nodes, and builds fresh MLX nodes from those.
#pragma once

#include <vector>

#include "mlx/array.h"
#include "mlx/primitives.h"
#include "mlx/stream.h"
#include "program/region.h"

namespace strided {

namespace mx = mlx::core;

Dtype to_dtype(mx::Dtype dtype);
mx::Dtype to_mlx(Dtype dtype);

inline Words shape_of(const mx::array& array) { return {array.shape().data(), array.ndim()}; }

inline bool is_pending(const mx::array& array) {
  return array.status() == mx::array::unscheduled && array.has_primitive();
}

// MLX does not export most primitives' type information, so the name stands in for a dynamic_cast.
template <typename Primitive>
const Primitive& as(const mx::array& array) {
  return static_cast<const Primitive&>(array.primitive());
}

void read_params(const mx::array& array, NodeKind kind, std::vector<int32_t>& params);

// Where an output of a Split starts in its operand.
mx::Shape start_of_piece(const mx::array& piece);

mx::array apply(Op op, const std::vector<mx::array>& args, const mx::Stream& stream);

// A fresh node with the meaning of `array`, which has one, over other operands.
mx::array remake(const mx::array& array, const std::vector<mx::array>& args,
                 const mx::Stream& stream);

// The region as stock nodes over `inputs`. They are always fresh, because some of MLX's
// primitives change their own state under vmap.
mx::array replay(const Region& region, const std::vector<mx::array>& inputs,
                 const mx::Stream& stream);

}  // namespace strided
