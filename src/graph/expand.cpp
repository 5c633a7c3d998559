#include "graph/expand.h"

#include <unordered_map>

#include "graph/internals.h"
#include "graph/nodes.h"
#include "mlx/ops.h"

namespace strided {
namespace {

// An mx::array is a handle, so every holder of `array` sees the change.
void become(mx::array array, const mx::array& fresh) {
  array.set_siblings({}, 0);
  array.primitive_ptr() = fresh.primitive_ptr();
  array.inputs() = fresh.inputs();
}

// A transform's tape lists one output of a node, and reaches the rest as its siblings. It unmarks
// the nodes that it lists, and may then call user code: a custom vjp, say.
bool may_be_on_a_tape(const mx::array& array) {
  mx::array probe(mx::Shape{}, mx::float32, nullptr, {});
  probe.set_tracer(true);
  return probe.is_tracer() && !is_marked_as_tracer(array);
}

void separate_divmod(const mx::array& array) {
  if (may_be_on_a_tape(array)) return;
  const mx::Stream stream = array.primitive().stream();
  const std::vector<mx::array> outputs = array.outputs();
  // NOLINTNEXTLINE(performance-unnecessary-copy-initialization): `become` replaces them.
  const std::vector<mx::array> inputs = array.inputs();
  become(outputs[0], mx::floor_divide(inputs[0], inputs[1], stream));
  become(outputs[1], mx::remainder(inputs[0], inputs[1], stream));
}

void separate_split(const mx::array& array) {
  const auto pieces = static_cast<long>(array.siblings().size()) + 1;
  const mx::array& whole = array.inputs()[0];
  // A tape that lists the pieces holds `whole` too.
  if (!is_pending(whole) || use_count(whole) != pieces || !meaning_of(whole)) return;
  const int axis = static_cast<const mx::Split&>(array.primitive()).state().second;
  const std::vector<mx::array> outputs = array.outputs();
  std::vector<mx::array> slices;
  mx::Shape start(whole.ndim(), 0);
  mx::Shape stop = whole.shape();
  for (const mx::array& piece : outputs) {
    if (piece.size() == 0) return;
    stop[axis] = start[axis] + piece.shape(axis);
    slices.push_back(mx::slice(whole, start, stop, array.primitive().stream()));
    start[axis] = stop[axis];
  }
  for (size_t i = 0; i < outputs.size(); ++i) become(outputs[i], slices[i]);
}

// A shapeless tape holds stale shapes, so each entry is built again from its real operands.
std::optional<mx::array> run_entry(const mx::array& entry, const std::vector<mx::array>& args,
                                   const mx::Stream& stream) {
  if (stock_name(entry.primitive()) == "Broadcast") {
    return args.size() == 1 ? mx::broadcast_to(args[0], entry.shape(), stream)
                            : mx::broadcast_arrays(args, stream)[0];
  }
  const std::optional<Meaning> meaning = meaning_of(entry);
  if (meaning && meaning->kind == NodeKind::Map) return apply(meaning->op, args, stream);
  if (meaning && meaning->kind == NodeKind::Cast) return mx::astype(args[0], entry.dtype(), stream);
  return std::nullopt;
}

}  // namespace

void separate_siblings(const mx::array& array) {
  const std::string_view name = stock_name(array.primitive());
  if (name == "DivMod" && array.dtype() != mx::complex64) separate_divmod(array);
  if (name == "Split") separate_split(array);
}

void inline_compiled(const mx::array& array) {
  if (!array.siblings().empty() || stock_name(array.primitive()) != "Compiled") return;
  const auto& compiled = static_cast<const mx::Compiled&>(array.primitive());
  std::unordered_map<std::uintptr_t, mx::array> values;
  for (size_t i = 0; i < array.inputs().size(); ++i) {
    values.emplace(inputs_of(compiled)[i].id(), array.inputs()[i]);
  }
  for (const mx::array& entry : tape_of(compiled)) {
    if (!entry.has_primitive()) return;
    std::vector<mx::array> args;
    for (const mx::array& input : entry.inputs()) {
      const auto found = values.find(input.id());
      if (found == values.end()) return;
      args.push_back(found->second);
    }
    std::optional<mx::array> value = run_entry(entry, args, array.primitive().stream());
    if (!value) return;
    values.emplace(entry.id(), std::move(*value));
  }
  const mx::array& result = values.at(outputs_of(compiled)[0].id());
  const auto is_result = [&](const mx::array& input) { return input.id() == result.id(); };
  if (result.shape() == array.shape() && std::ranges::none_of(array.inputs(), is_result)) {
    become(array, result);
  }
}

}  // namespace strided
