#include "fuse/split_nodes.h"

#include <array>
#include <memory>
#include <unordered_map>

#include "fuse/primitive.h"
#include "fuse/summary.h"
#include "host/internals.h"
#include "host/stock_ops.h"
#include "host/tracing.h"
#include "mlx/ops.h"

namespace strided {
namespace {

void split_divmod(const mx::array& array) {
  // A tape lists one output of a node, and reaches the rest as its siblings.
  if (may_be_on_a_tape(array)) {
    if (!is_integer(to_dtype(array.dtype()).type)) return;
    const auto both = Strided::of_ops(std::array{Op::FloorDivide, Op::Remainder}, array.inputs(),
                                      array.primitive().stream());
    for (const mx::array& output : array.outputs()) output.primitive_ptr() = both;
    return;
  }
  const mx::Stream stream = array.primitive().stream();
  const Arrays outputs = array.outputs();
  // NOLINTNEXTLINE(performance-unnecessary-copy-initialization): `become` replaces them.
  const Arrays inputs = array.inputs();
  become(outputs[0], mx::floor_divide(inputs[0], inputs[1], stream));
  become(outputs[1], mx::remainder(inputs[0], inputs[1], stream));
}

void split_pieces(const mx::array& array, const CostRule& cost,
                  const std::function<void()>& before_slicing) {
  const auto pieces = static_cast<long>(array.siblings().size()) + 1;
  const mx::array& whole = array.inputs()[0];
  // A tape that lists the pieces holds `whole` too.
  if (!is_pending(whole) || use_count(whole) != pieces) return;
  const Summary summary = summarize(whole);
  if (summary.form == Summary::Opaque || summary.form == Summary::Lowered) return;
  if (!writes_memory(summary.meaning.kind) && !cost.is_large(summary)) return;
  before_slicing();
  const Arrays outputs = array.outputs();
  Arrays slices;
  for (const mx::array& piece : outputs) {
    if (piece.size() == 0) return;
    const mx::Shape start = start_of_piece(piece);
    mx::Shape stop = piece.shape();
    for (size_t axis = 0; axis < stop.size(); ++axis) stop[axis] += start[axis];
    slices.push_back(mx::slice(whole, start, stop, array.primitive().stream()));
  }
  for (size_t i = 0; i < outputs.size(); ++i) become(outputs[i], slices[i]);
}

}  // namespace

bool spell_out_compiled(const mx::array& array) {
  // NOLINTNEXTLINE(performance-unnecessary-copy-initialization): it must outlive the node.
  const std::shared_ptr<mx::Primitive> primitive = array.primitive_ptr();
  const mx::Compiled& compiled = *as_compiled(*primitive);
  if (!std::ranges::all_of(tape_of(compiled), [](auto& step) { return !!meaning_on_tape(step); }))
    return false;
  const mx::Stream stream = primitive->stream();
  const Arrays outputs = array.outputs();
  std::unordered_map<std::uintptr_t, mx::array> values;
  for (size_t i = 0; i < array.inputs().size(); ++i)
    values.emplace(inputs_of(compiled)[i].id(), array.inputs()[i]);
  for (const mx::array& entry : tape_of(compiled)) {
    Arrays args;
    for (const mx::array& input : entry.inputs()) args.push_back(values.at(input.id()));
    const bool follows_operands = args.size() > 1 && !meaning_of(entry);  // a shapeless Broadcast
    mx::array value =
        follows_operands ? mx::broadcast_arrays(args, stream)[0] : remake(entry, args, stream);
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (outputs_of(compiled)[i].id() != entry.id()) continue;
      // An op with nothing to do returns its operand, which has no node to give.
      if (value.id() == args[0].id())
        value = mx::squeeze(mx::expand_dims(value, 0, stream), 0, stream);
      become(outputs[i], value);
      value = outputs[i];
    }
    values.emplace(entry.id(), value);
  }
  return true;
}

void split_siblings(const mx::array& array, const CostRule& cost,
                    const std::function<void()>& before_slicing) {
  if (is_divmod(array)) split_divmod(array);
  if (is_split(array)) split_pieces(array, cost, before_slicing);
}

}  // namespace strided
