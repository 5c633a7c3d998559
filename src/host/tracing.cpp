#include "host/tracing.h"

#include "host/internals.h"
#include "mlx/ops.h"

namespace strided {

bool in_transform() {
  mx::array probe(mx::Shape{}, mx::float32, nullptr, {});
  probe.set_tracer(true);
  return probe.is_tracer();
}

// Only there does MLX broadcast arrays of equal shape.
bool in_shapeless_trace() {
  static const auto* probe = new std::vector(2, mx::array({}, mx::float32, nullptr, {}));
  return mx::broadcast_arrays(*probe)[0].id() != probe->front().id();
}

// A transform unmarks the nodes that its tape lists, and may then call user code: a custom vjp,
// say.
bool may_be_on_a_tape(const mx::array& array) {
  return in_transform() && !is_marked_as_tracer(array);
}

}  // namespace strided
