// mlx_strided._ext. The public API is the Python package.
#include <nanobind/nanobind.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <array>
#include <stdexcept>

#include "cpu/kernel.h"
#include "fuse/any_shape.h"
#include "fuse/explain.h"
#include "fuse/lower.h"
#include "fuse/primitive.h"
#include "fuse/shapeless.h"
#include "gpu/disk_cache.h"
#include "gpu/pipelines.h"
#include "host/fast_ops.h"
#include "host/nodes.h"
#include "host/tracing.h"
#include "matmul/primitive.h"
#include "mlx/version.h"
#include "python/compiled_function.h"
#include "python/shapeless_call.h"
#include "python/trees.h"
#include "runtime/device.h"
#include "runtime/settings.h"

namespace nb = nanobind;
using namespace nb::literals;

namespace strided {
namespace {

// Pointers to the Python objects' own handles: copies would count as further uses.
using ArrayList = std::vector<const mx::array*>;

// The fields of mlx_strided.Node.
nb::dict to_dict(const NodeReport& report) {
  const auto tuple_of = [](const auto& list) { return nb::tuple(nb::cast(list)); };
  nb::list kernels;
  for (const auto& [plan, steps] : report.kernels) {
    const std::string_view kind = kKernelKindNames[static_cast<int>(plan.kind)];
    kernels.append(nb::make_tuple(kind, plan.detail, tuple_of(steps)));
  }
  nb::list causes;
  for (const auto& [op, reason, remedy] : report.boundaries)
    causes.append(nb::make_tuple(op, reason, remedy));
  nb::dict node;
  node["name"] = report.name;
  node["shape"] = tuple_of(report.shape);
  node["dtype"] = report.dtype;
  node["lowered"] = report.lowered;
  node["replaces"] = tuple_of(report.replaces);
  node["kernels"] = kernels;
  node["bytes_moved"] = report.work.bytes;
  node["stock_bytes"] = report.stock.bytes;
  node["primitive"] = report.primitive;
  node["launches"] = report.work.launches;
  node["stock_launches"] = report.stock.launches;
  node["causes"] = causes;
  node["assumed_dense"] = report.assumed_dense;
  return node;
}

nb::dict read_counters() {
  nb::dict values;
  values["regions"] = counters.regions.load();
  for (size_t kind = 0; kind < kKernelKindNames.size(); ++kind) {
    values[nb::cast(kKernelKindNames[kind])] = counters.launches[kind].load();
  }
  values["dispatches"] = counters.dispatches.load();
  values["submissions"] = counters.submissions.load();
  values["views"] = counters.views.load();
  values["donations"] = counters.donations.load();
  values["compiled"] = gpu::pipelines_built();
  values["freed"] = gpu::pipelines_freed();
  values["cached_programs"] = Executable::cache_size();
  return values;
}

void set_overrides(const std::optional<std::string>& map_kind, bool wide_indices) {
  if (map_kind && map_kind != "rows" && map_kind != "tiles") {
    throw std::invalid_argument("[override] map_kind must be 'rows' or 'tiles', got '" + *map_kind +
                                "'.");
  }
  const KernelKind kind = map_kind == "rows" ? KernelKind::Rows : KernelKind::Tiles;
  settings.forced_map_kind = map_kind ? static_cast<int>(kind) : -1;
  settings.wide_indices = wide_indices;
}

mx::array multiply_high(const mx::array& a, const mx::array& b, const mx::array& stream_of) {
  if (a.dtype() != mx::uint64 || b.dtype() != mx::uint64 || a.shape() != b.shape()) {
    throw std::invalid_argument("[multiply_high] operands must be uint64 arrays of one shape.");
  }
  return Strided::single_op(Op::MultiplyHigh, {a, b},
                            is_pending(stream_of) ? stream_of.primitive().stream()
                                                  : mx::default_stream(mx::default_device()));
}

bool is_row_major_order(nb::handle order, nb::handle op) {
  const std::string_view text =
      nb::isinstance<nb::str>(order) ? nb::cast<std::string_view>(order) : "";
  if (text == "K" || text == "C") return text == "C";
  const nb::str message("[{}] order must be \"K\" or \"C\", got {!r}.");
  throw std::invalid_argument(message.format(op.attr("__name__"), order).c_str());
}

// call(op, order, /, *args, **kwargs). It passes the arguments on as they came: repacking them
// costs as much as a small op.
PyObject* call(PyObject* /*module*/, PyObject* const* args, Py_ssize_t count, PyObject* keywords) {
  try {
    if (count < 2) throw std::invalid_argument("[call] needs an op and an order.");
    if (in_shapeless_trace() && lowering_enabled()) {
      const mx::array node = call_for_any_shape(args[0], args + 2, count - 2, keywords);
      return nb::cast(lower_call(node, is_row_major_order(args[1], args[0]))).release().ptr();
    }
    nb::object result = nb::steal(PyObject_Vectorcall(args[0], args + 2, count - 2, keywords));
    if (!result.is_valid()) return nullptr;
    const mx::array* const root = nb::cast<const mx::array*>(result);
    mx::array lowered = lower_call(*root, is_row_major_order(args[1], args[0]));
    return (lowered.id() == root->id() ? result : nb::cast(std::move(lowered))).release().ptr();
  } catch (nb::python_error& error) {
    error.restore();
  } catch (const std::invalid_argument& error) {
    PyErr_SetString(PyExc_ValueError, error.what());
  } catch (const std::exception& error) {
    PyErr_SetString(PyExc_RuntimeError, error.what());
  }
  return nullptr;
}

void bind_lowering(nb::module_& m) {
  static std::array<PyMethodDef, 2> raw{
      {{"call", reinterpret_cast<PyCFunction>(reinterpret_cast<void*>(&call)),
        METH_FASTCALL | METH_KEYWORDS, nullptr}}};
  if (PyModule_AddFunctions(m.ptr(), raw.data()) != 0) throw nb::python_error();
  m.def("is_row_major", &is_row_major_order, "order"_a.none(), "op"_a);
  m.def("lower_call", nb::overload_cast<const mx::array&, bool>(&lower_call));
  m.def("lower_call",
        [](const ArrayList& results, bool row_major) { return lower_call(results, row_major); });
  m.def("lower_graph",
        [](const ArrayList& outputs, const ArrayList& arguments, int64_t since, bool row_major) {
          return lower_graph(outputs, arguments, since, row_major);
        });
  m.def("arrays_in", &arrays_in, "tree"_a.none(), "into_objects"_a = true);
  m.def("node_ids", [](const ArrayList& arrays) {
    std::vector<std::uintptr_t> ids;
    ids.reserve(arrays.size());
    for (const mx::array* array : arrays) ids.push_back(array->id());
    return ids;
  });
  m.def("clock", &lowering_clock);
  m.def("in_shapeless_trace", &in_shapeless_trace);
  m.def("extremum_like", &extremum_like);
  m.def("multiply_high", &multiply_high);
  m.def(
      "stand_in_for_fast_op",
      [](std::string_view name, Arrays inputs, float eps, int dims, bool traditional, float base,
         float scale) {
        return stand_in_for_fast_op(name, {{}, eps, dims, traditional, base, scale},
                                    std::move(inputs));
      },
      "name"_a, "inputs"_a, "eps"_a = 0, "dims"_a = 0, "traditional"_a = false, "base"_a = 1,
      "scale"_a = 1);
  m.def("product_node", &matmul::product_node);
  m.def("explain", [](const ArrayList& arrays) {
    nb::list nodes;
    const Arrays shown = with_regions_shown(arrays);
    for (const NodeReport& report : explain(shown.empty() ? arrays : refs_to(shown)))
      nodes.append(to_dict(report));
    return nodes;
  });
}

void bind_settings(nb::module_& m) {
  m.def("enabled", &lowering_enabled);
  m.def("set_enabled", [](bool enabled) { lowers_on_this_thread = enabled; });
  m.def("set_enabled_by_default", [](bool enabled) { lowers_by_default = enabled; });
  m.def("set_min_bytes", [](int64_t bytes) { return min_bytes.exchange(bytes); });
  m.def("override", &set_overrides, "map_kind"_a.none(), "wide_indices"_a);
  m.def("set_cache_folder", [](const nb::bytes& path) { gpu::disk_cache().folder = path.c_str(); });
  m.def("override_limits", &override_limits);
  m.def("metal_limits", [] { return named_limits({}); });
  m.def("counters", &read_counters);
  m.def("thread_count", &cpu::thread_count);
  m.def("set_thread_count", &cpu::set_thread_count);
  m.def("instruction_sets", &cpu::instruction_sets);
  m.def("instruction_set", &cpu::instruction_set);
  m.def("set_instruction_set", &cpu::set_instruction_set);
  m.attr("max_threads") = cpu::kMaxThreads;
  m.def("backend", [] { return STRIDED_GPU_DEVICE; });
  m.def("op_table", [] {
    std::vector<std::pair<std::string_view, int>> rows;
#define STRIDED_ROW(op, name, arity, ...) rows.emplace_back(#name, arity);
    STRIDED_MLX_OPS(STRIDED_ROW)
#undef STRIDED_ROW
    return rows;
  });
  m.attr("mlx_version") = std::to_string(MLX_VERSION_MAJOR) + "." +
                          std::to_string(MLX_VERSION_MINOR) + "." +
                          std::to_string(MLX_VERSION_PATCH);
}

}  // namespace
}  // namespace strided

NB_MODULE(_ext, m) {
  strided::bind_lowering(m);
  strided::bind_compiled_function(m);
  strided::bind_settings(m);
}
