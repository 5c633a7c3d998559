#include "fuse/resolve.h"

#include <limits>
#include <span>
#include <utility>

#include "host/internals.h"
#include "host/stock_ops.h"
#include "mlx/ops.h"
#include "mlx/utils.h"

namespace strided {
namespace {

bool is_literal(const mx::array& array) {
  return array.ndim() == 0 && array.status() == mx::array::available;
}

// A literal that a tape holds would look like an array of the caller's, which is never folded.
mx::array unheld(const mx::array& literal) {
  mx::array copy({}, literal.dtype(), nullptr, {});
  copy.copy_shared_buffer(literal);
  copy.set_status(mx::array::available);
  return copy;
}

mx::array number_of_elements(const mx::array& node) {
  const auto [axes, inverted, dtype] = as<mx::NumberOfElements>(node).state();
  double count = 1;
  for (const int axis : axes) count *= node.inputs()[0].shape(axis);
  return mx::array(inverted ? 1 / count : count, dtype);
}

// MLX's rules for shapes check nothing, and its vmap changes the primitives of some views.
bool needs_remaking(const mx::array& node, NodeKind kind) {
  if (kind == NodeKind::Squeeze) return node.size() != node.inputs()[0].size();
  return kind == NodeKind::Transpose || kind == NodeKind::Reshape ||
         kind == NodeKind::Concatenate || kind == NodeKind::SliceUpdate;
}

// Unlike mx::broadcast_arrays, it builds the same nodes inside a shapeless trace.
Arrays broadcast_together(Arrays arrays, const mx::Stream& stream) {
  mx::Shape shape;
  for (const mx::array& array : arrays) shape = mx::broadcast_shapes(shape, array.shape());
  for (mx::array& array : arrays) array = mx::broadcast_to(array, shape, stream);
  return arrays;
}

mx::array as_slice(const mx::array& piece) {
  const mx::Shape start = start_of_piece(piece);
  mx::Shape stop = piece.shape();
  for (size_t axis = 0; axis < stop.size(); ++axis) stop[axis] += start[axis];
  return mx::slice(piece.inputs()[0], start, stop, piece.primitive().stream());
}

// What a reduction gives over no items.
mx::array identity_of(const Meaning& reduction, mx::Dtype dtype) {
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  if (reduction.kind == NodeKind::LogSumExp) return mx::array(-kInfinity, dtype);
  if (reduction.kind != NodeKind::Reduce || reduction.op == Op::Add) return mx::array(0, dtype);
  if (reduction.op == Op::Multiply) return mx::array(1, dtype);
  const bool highest = reduction.op == Op::Minimum;
  if (dtype == mx::bool_) return mx::array(highest);
  if (mx::issubdtype(dtype, mx::inexact)) return mx::array(highest ? kInfinity : -kInfinity, dtype);
  const bool is_signed = mx::issubdtype(dtype, mx::signedinteger);
  const uint64_t most = ~uint64_t{0} >> (64 - 8 * dtype.size() + (is_signed ? 1 : 0));
  return mx::array(highest ? most : is_signed ? ~most : 0, dtype);
}

// MLX's gather keeps the sizes of its first call's slices, and would read past a smaller source.
void check_slices_fit(const mx::array& gather) {
  const Words source = shape_of(gather.inputs()[0]);
  const Words slice = shape_of(gather).last(source.size());
  for (size_t axis = 0; axis < source.size() && gather.size() != 0; ++axis) {
    if (slice[axis] <= source[axis]) continue;
    throw std::invalid_argument(
        "[compile] in a shapeless trace, mx.take and x[i] keep their first call's slices of " +
        std::to_string(slice[axis]) + " items, got an axis of " + std::to_string(source[axis]) +
        ". Use ms.take.");
  }
}

mx::array plain(const mx::array& node) {
  if (is_split(node)) return as_slice(node);
  if (node.inputs().empty() || !node.siblings().empty()) return node;
  const mx::array& operand = node.inputs()[0];
  const mx::Stream stream = node.primitive().stream();
  const std::string_view name = stock_name(node.primitive());
  if (name == "NumberOfElements") return number_of_elements(node);
  if (name == "Broadcast" || name == "BroadcastAxes")
    return mx::broadcast_to(operand, node.shape(), stream);
  const Meaning* const meaning = look_up(node.primitive());
  if (meaning == nullptr) return node;
  if (meaning->kind == NodeKind::StopGradient && is_literal(operand)) return operand;
  if (meaning->kind == NodeKind::Gather) check_slices_fit(node);
  if (reduces(meaning->kind) && operand.size() == 0)
    return mx::full(node.shape(), identity_of(*meaning, node.dtype()), stream);
  if (meaning->kind == NodeKind::Reduce && operand.shape() == node.shape())
    return mx::astype(operand, node.dtype(), stream);
  if (meaning->kind == NodeKind::Map) {  // mx::power leaves out a broadcast that is not yet needed
    Arrays args = broadcast_together(node.inputs(), stream);
    mx::Shape shape = args[0].shape();
    return {std::move(shape), node.dtype(), node.primitive_ptr(), std::move(args)};
  }
  const bool remakes = needs_remaking(node, meaning->kind) && meaning_of(node);
  return remakes ? remake(node, node.inputs(), stream) : node;
}

// MLX's rule for its shape broadcasts an extent of 0 against 1 to 1.
Arrays spelt_out(const mx::Compiled& compiled, Arrays args, const mx::Stream& stream) {
  const auto make = [](const Tape::Step& step, const Arrays& operands, Arrays& values) {
    if (stock_name(*step.primitive) == "Broadcast") return values.push_back(operands[0]);
    step.make_with_inferred_shapes(operands, values);
  };
  return Tape(inputs_of(compiled), outputs_of(compiled))
      .replay(broadcast_together(std::move(args), stream), make);
}

template <bool kInfersShapes>
void resolve_step(const Tape::Step& step, Arrays args, Arrays& values) {
  for (mx::array& arg : args) {
    if (is_literal(arg)) arg = unheld(arg);
  }
  if (auto* own = dynamic_cast<Resolvable*>(step.primitive.get()))
    return values.push_back(own->graph_for(args));
  if (const mx::Compiled* compiled = as_compiled(*step.primitive); compiled && kInfersShapes) {
    const Arrays results = spelt_out(*compiled, std::move(args), step.primitive->stream());
    values.insert(values.end(), results.begin(), results.end());
    return;
  }
  if constexpr (kInfersShapes) {
    step.make_with_inferred_shapes(args, values);
  } else {
    step.make_as_recorded(std::move(args), values);
  }
  for (mx::array& result : std::span(values).last(step.dtypes.size())) {
    // Assigning would not break the cycle between siblings, as destroying the last of them does.
    const mx::array node = std::move(result);
    result = plain(node);
  }
}

}  // namespace

Arrays resolve(const Tape& tape, Arrays inputs) {
  return tape.replay(std::move(inputs), resolve_step<true>);
}

mx::array resolve(const Tape::Step& step, Arrays args) {
  Arrays values;
  resolve_step<true>(step, std::move(args), values);
  return values[0];
}

Arrays resolve_as_recorded(const Tape& tape, Arrays inputs) {
  return tape.replay(std::move(inputs), resolve_step<false>);
}

}  // namespace strided
