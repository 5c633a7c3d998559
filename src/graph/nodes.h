// Reads MLX's nodes as region nodes, and builds fresh MLX nodes from those.
#pragma once

#include <optional>
#include <string_view>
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

// Empty if the primitive is not MLX's own: another extension may reuse a name.
std::string_view stock_name(const mx::Primitive& primitive);

// Null if the primitive is another.
const mx::Compiled* as_compiled(const mx::Primitive& primitive);

struct Meaning {
  NodeKind kind;
  Op op{};
};
// Nothing if our kernels cannot stand in for this pending node.
std::optional<Meaning> meaning_of(const mx::array& array);
// The same for a step of an mx.compile'd function.
std::optional<Meaning> meaning_on_tape(const mx::array& entry);
// Other shapes on a tape may be stale. A Broadcast of more operands takes its shape from them.
inline bool has_fixed_shape(const mx::array& entry, NodeKind kind) {
  return kind == NodeKind::Broadcast && entry.inputs().size() == 1;
}

void read_params(const mx::array& array, NodeKind kind, std::vector<int32_t>& params);

// Where an output of a Split starts in its operand.
mx::Shape start_of_piece(const mx::array& piece);

mx::array apply(Op op, const std::vector<mx::array>& args, const mx::Stream& stream);

// The region as stock nodes over `inputs`. They are always fresh, because some of MLX's
// primitives change their own state under vmap.
mx::array replay(const Region& region, const std::vector<mx::array>& inputs,
                 const mx::Stream& stream);

}  // namespace strided
