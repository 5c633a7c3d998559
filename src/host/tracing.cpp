#include "host/tracing.h"

#include <utility>

#include "host/internals.h"
#include "mlx/compile_impl.h"
#include "mlx/ops.h"

namespace strided {

bool in_transform() {
  static const auto* probe = [] {
    auto* tracer = new mx::array(mx::Shape{}, mx::float32, nullptr, {});
    tracer->set_tracer(true);
    return tracer;
  }();
  return probe->is_tracer();
}

// Only there does MLX broadcast arrays of equal shape.
bool in_shapeless_trace() {
  static const auto* probe = new std::vector(2, mx::array({}, mx::float32, nullptr, {}));
  return in_transform() && mx::broadcast_arrays(*probe)[0].id() != probe->front().id();
}

// Otherwise, MLX gives back the function that it was given.
bool is_compile_enabled() {
  using Probe = mx::detail::ArraysAndExtra (*)(const std::vector<mx::array>&);
  const Probe probe = [](const std::vector<mx::array>&) { return mx::detail::ArraysAndExtra{}; };
  const auto compiled = mx::detail::compile(mx::detail::ArrayFnWithExtra(probe), 0, false, {});
  return compiled.target<Probe>() == nullptr;
}

std::vector<mx::array> compile_once(
    std::function<std::vector<mx::array>(const std::vector<mx::array>&)> function,
    const std::vector<mx::array>& inputs, bool shapeless) {
  // MLX knows a function by an address.
  struct Name {
    [[nodiscard]] std::uintptr_t id() const { return reinterpret_cast<std::uintptr_t>(this); }
    ~Name() { mx::detail::compile_erase(mx::detail::compile_cache(), id()); }
  } const name;
  return mx::detail::compile(std::move(function), name.id(), shapeless)(inputs);
}

// A transform unmarks the nodes that its tape lists, and may then call user code: a custom vjp,
// say.
bool may_be_on_a_tape(const mx::array& array) {
  return in_transform() && !is_marked_as_tracer(array);
}

}  // namespace strided
