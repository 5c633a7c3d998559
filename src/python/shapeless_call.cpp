#include "python/shapeless_call.h"

#include <memory>
#include <optional>
#include <span>

#include "fuse/shapeless.h"
#include "mlx/utils.h"
#include "python/trees.h"

namespace strided {
namespace {

// MLX evaluates and frees nodes without Python's lock.
struct Call {
  Call(nb::object parts, const mx::Stream& stream) : parts(std::move(parts)), stream(stream) {}
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;
  ~Call() {
    const nb::handle held = parts.release();
    if (!nb::is_alive()) return;
    const nb::gil_scoped_acquire lock;
    held.dec_ref();
  }

  mx::array operator()(Arrays inputs) const {
    const nb::gil_scoped_acquire lock;
    std::optional<mx::StreamContext> context;
    if (mx::default_stream(mx::default_device()) != stream) context.emplace(stream);
    std::span<mx::array> rest(inputs);
    const nb::object call = filled(parts, rest);
    const nb::object args = call[1];
    const nb::object kwargs = call[2];
    return nb::cast<mx::array>(call[0](*args, **kwargs));
  }

  nb::object parts;  // the outline of (op, args, kwargs)
  mx::Stream stream;
};

}  // namespace

mx::array call_for_any_shape(PyObject* op, PyObject* const* args, Py_ssize_t count,
                             PyObject* keywords) {
  nb::list positional;
  for (Py_ssize_t i = 0; i < count; ++i) positional.append(nb::handle(args[i]));
  nb::dict named;
  if (keywords != nullptr) {
    for (const nb::handle name : nb::handle(keywords)) named[name] = nb::handle(args[count++]);
  }
  Arrays inputs;
  const auto call = std::make_shared<const Call>(
      outline_of(nb::make_tuple(nb::handle(op), positional, named), inputs),
      mx::default_stream(mx::default_device()));
  return op_for_any_shape([call](const Arrays& arrays) { return (*call)(arrays); }, inputs);
}

}  // namespace strided
