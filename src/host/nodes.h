// Reads MLX's nodes as region nodes.
#pragma once

#include <vector>

#include "ir/region.h"
#include "mlx/array.h"
#include "mlx/primitives.h"
#include "mlx/stream.h"

namespace strided {

namespace mx = mlx::core;

using Arrays = std::vector<mx::array>;

// A later MLX may have more dtypes.
inline bool is_known(mx::Dtype dtype) {
  return static_cast<unsigned>(dtype.val()) <= static_cast<unsigned>(mx::complex64.val());
}
// Of a known dtype.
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

// Of a node that has a meaning.
void read_params(const mx::array& array, NodeKind kind, std::vector<int32_t>& params);

// Where an output of a Split starts in its operand.
mx::Shape start_of_piece(const mx::array& piece);

}  // namespace strided
