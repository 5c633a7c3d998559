// What one of MLX's nodes means to us.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>

#include "graph/nodes.h"

namespace strided {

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

// What cutting a graph into regions needs to know, so that MLX's node is read only once.
struct Summary {
  enum Form : uint8_t {
    Opaque,    // our kernels cannot stand in for it
    Stock,     // one of MLX's primitives
    Compiled,  // a call of an mx.compile'd function, which counts as one Map
    Lowered,   // a Strided node, which counts as its root
  };
  Form form = Opaque;
  Meaning meaning{};
  bool unsafe_in_mlx = false;  // it can be inaccurate there, or end the process
  bool on_gpu = false;
  int stream = -1;
  size_t bytes = 0;  // of its result, or of what it reduces
};

// Of a pending node.
Summary summarize(const mx::array& array);

}  // namespace strided
