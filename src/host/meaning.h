// What one of MLX's nodes means to us.
#pragma once

#include <optional>
#include <string_view>

#include "host/nodes.h"

namespace strided {

// Empty if the primitive is not MLX's own: another extension may reuse a name.
std::string_view stock_name(const mx::Primitive& primitive);

// Null if the primitive is another.
const mx::Compiled* as_compiled(const mx::Primitive& primitive);

struct Meaning {
  NodeKind kind;
  Op op{};
};
// By the primitive's name alone; null if it has none.
const Meaning* look_up(const mx::Primitive& primitive);
// Nothing if our kernels cannot stand in for this pending node.
std::optional<Meaning> meaning_of(const mx::array& array);
// The same for a step of an mx.compile'd function.
std::optional<Meaning> meaning_on_tape(const mx::array& entry);
// Other shapes on a tape may be stale. A Broadcast of more operands takes its shape from them.
inline bool has_fixed_shape(const mx::array& entry, NodeKind kind) {
  return kind == NodeKind::Broadcast && entry.inputs().size() == 1;
}

// Of pending nodes with several results, which are rewritten as nodes with one.
bool is_divmod(const mx::array& array);
bool is_split(const mx::array& array);

}  // namespace strided
