#include "fuse/recording.h"

#include <algorithm>
#include <optional>
#include <stdexcept>
#include <utility>
#include <vector>

#include "fuse/trace.h"
#include "fuse/walk.h"
#include "host/id_map.h"
#include "host/tracing.h"

namespace strided {
namespace {

// MLX's own check and message. It is given only placeholders, so it cannot tell.
void check_captured(const Arrays& inputs, const Arrays& outputs) {
  IdMap given;
  for (const mx::array& input : inputs) given.insert(input.id(), 0);
  const auto check = [&](const mx::array& array) {
    if (given.find(array.id()) == IdMap::kAbsent) return;
    throw std::invalid_argument(
        "[compile] Attempting to compile a function with uncaptured inputs is not allowed.");
  };
  Walk walk;
  walk.run(refs_to(outputs), {});
  std::ranges::for_each(outputs, check);
  for (const int vertex : walk.order)
    std::ranges::for_each(walk.vertices[vertex].array->inputs(), check);
}

// Whether an elementwise op that is left to MLX reads another, or a broadcast.
bool leaves_mlx_a_chain(ArrayRefs outputs) {
  const auto is_link = [](const mx::array& node) {
    const Meaning* const meaning = is_pending(node) ? look_up(node.primitive()) : nullptr;
    return meaning != nullptr &&
           (is_elementwise(meaning->kind) || meaning->kind == NodeKind::Broadcast);
  };
  Walk walk;
  walk.run(outputs, {});
  return std::ranges::any_of(walk.order, [&](int vertex) {
    const mx::array& node = *walk.vertices[vertex].array;
    return is_link(node) && look_up(node.primitive())->kind != NodeKind::Broadcast &&
           std::ranges::any_of(node.inputs(), is_link);
  });
}

}  // namespace

Tape record_lowered(const ArrayFunction& function, const Arrays& inputs) {
  std::optional<Tape> tape;
  const auto lowered = [&](const Arrays& tracers) {
    Arrays outputs = function(tracers);
    check_captured(inputs, outputs);
    std::vector<mx::array*> results;
    for (mx::array& output : outputs) results.push_back(&output);
    lower_trace(results);
    // MLX's search for duplicates would find none, and is quadratic in the readers of one array.
    if (leaves_mlx_a_chain(results)) return outputs;
    tape.emplace(tracers, outputs);
    return Arrays{};
  };
  // One array may be two of the inputs in this call alone.
  const Arrays placeholders = placeholders_for(inputs);
  const Arrays fused = compile_once(lowered, placeholders, false);
  return tape ? *std::move(tape) : Tape(placeholders, fused);
}

Tape record_shapeless(const ArrayFunction& function, const Arrays& inputs) {
  std::optional<Tape> tape;
  const auto recorded = [&](const Arrays& tracers) {
    const Arrays outputs = function(tracers);
    check_captured(inputs, outputs);
    tape.emplace(tracers, outputs);
    return Arrays{};
  };
  compile_once(recorded, placeholders_for(inputs), true);
  return std::move(tape).value();
}

}  // namespace strided
