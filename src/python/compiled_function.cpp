#include "python/compiled_function.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <memory>
#include <span>
#include <utility>

#include "fuse/lower.h"
#include "fuse/lru_cache.h"
#include "fuse/recording.h"
#include "fuse/resolve.h"
#include "host/id_map.h"
#include "host/tracing.h"
#include "python/trees.h"

namespace strided {
namespace {

using namespace nb::literals;

// A function keeps fewer traces if they are large.
constexpr size_t kMaxTraces = 1024;
constexpr size_t kFewestTraces = 64;
constexpr size_t kMaxNodes = size_t{1} << 19;

constexpr size_t kUsualKeyWords = 32;

// Its outputs are the arrays of the result, and then those of the captured outputs.
struct Trace {
  Tape tape;
  nb::object outline;  // of the result
};

// A trace's nodes are on the streams of the thread that made it. Unlike a thread's id, this is
// never used twice.
int64_t thread_number() {
  static std::atomic<int64_t> count;
  thread_local const int64_t number = count++;
  return number;
}

void add_types(const Arrays& arrays, bool with_extents, CacheKey& key) {
  key.push_back(with_extents ? 1 : 0);
  for (const mx::array& array : arrays) {
    key.push_back(static_cast<int64_t>(array.ndim()) << 8 | static_cast<int>(array.dtype().val()));
    if (with_extents) key.insert(key.end(), array.shape().begin(), array.shape().end());
  }
}

// Python's lock guards it.
class CompiledFunction {
 public:
  CompiledFunction(nb::object fun, nb::object stock, nb::object inputs, nb::object outputs,
                   bool shapeless)
      : fun_(std::move(fun)),
        stock_(std::move(stock)),
        inputs_(std::move(inputs)),
        outputs_(std::move(outputs)),
        shapeless_(shapeless) {}

  nb::object call(const nb::args& args, const nb::kwargs& kwargs) {
    if (in_transform() || !lowering_enabled() || !is_compile_enabled())
      return stock_(*args, **kwargs);
    Arrays inputs;
    CacheKey key;
    key.reserve(kUsualKeyWords);
    key.insert(key.end(), {thread_number(), mx::default_stream(mx::default_device()).index});
    if (!read_arguments(args, inputs, key) || !read_arguments(kwargs, inputs, key))
      return stock_(*args, **kwargs);  // for MLX's error
    read_state(inputs_, inputs);
    const auto untyped_words = std::ssize(key);
    add_types(inputs, true, key);
    std::shared_ptr<const Trace> trace = traces_.find(key);
    if (trace == nullptr) {
      const nb::tuple arguments = nb::make_tuple(args, kwargs);
      CacheKey untyped(key.begin(), key.begin() + untyped_words);
      trace =
          keep(std::move(key), shapeless_ ? from_shapeless(arguments, inputs, std::move(untyped))
                                          : record(record_lowered, arguments, inputs));
    }
    Arrays outputs = trace->tape.replay(std::move(inputs));
    std::span<mx::array> rest(outputs);
    nb::object result = filled(trace->outline, rest);
    write_state(outputs_, rest);
    return result;
  }

  static int traverse(PyObject* self, visitproc visit, void* arg) {
    Py_VISIT(Py_TYPE(self));
    if (!nb::inst_ready(self)) return 0;
    CompiledFunction& function = *nb::inst_ptr<CompiledFunction>(self);
    for (const nb::object* object : function.objects()) Py_VISIT(object->ptr());
    for (const auto& entry : function.traces_.entries()) Py_VISIT(entry.value->outline.ptr());
    return 0;
  }

  static int clear(PyObject* self) {
    if (!nb::inst_ready(self)) return 0;
    CompiledFunction& function = *nb::inst_ptr<CompiledFunction>(self);
    for (nb::object* object : function.objects()) *object = nb::none();
    function.traces_.shrink_to(0);
    return 0;
  }

 private:
  std::array<nb::object*, 4> objects() { return {&fun_, &stock_, &inputs_, &outputs_}; }

  std::shared_ptr<const Trace> keep(CacheKey key, Trace trace) {
    const size_t weight =
        std::clamp(trace.tape.steps().size(), kMaxNodes / kMaxTraces, kMaxNodes / kFewestTraces);
    auto kept = std::make_shared<const Trace>(std::move(trace));
    traces_.insert(std::move(key), kept, weight);
    return kept;
  }

  // The function is called only if the ranks are new too.
  Trace from_shapeless(nb::handle arguments, const Arrays& inputs, CacheKey key) {
    add_types(inputs, false, key);
    std::shared_ptr<const Trace> any = traces_.find(key);
    if (any == nullptr) any = keep(std::move(key), record(record_shapeless, arguments, inputs));
    const auto resolved = [&](const Arrays& tracers) { return resolve(any->tape, tracers); };
    return {record_lowered(resolved, inputs), any->outline};
  }

  Trace record(decltype(record_lowered)& recorder, nb::handle arguments, const Arrays& inputs) {
    nb::object outline;
    const auto traced = [&](const Arrays& tracers) {
      Arrays results;
      try {
        outline = outline_of(call_with(arguments, tracers), results);
        read_state(outputs_, results);
      } catch (...) {
        restore_state(tracers, inputs);
        throw;
      }
      restore_state(tracers, inputs);
      return results;
    };
    Tape tape = recorder(traced, inputs);
    return {std::move(tape), std::move(outline)};
  }

  // With the tracers in place of the arrays, in the captured inputs too.
  [[nodiscard]] nb::object call_with(nb::handle arguments, Arrays tracers) const {
    Arrays replaced;
    std::span<mx::array> rest(tracers);
    const nb::object traced = filled(outline_of(arguments, replaced), rest);
    write_state(inputs_, rest);
    const nb::object args = traced[0];
    const nb::object kwargs = traced[1];
    return fun_(*args, **kwargs);
  }

  void restore_state(const Arrays& tracers, const Arrays& inputs) const {
    IdMap numbers;
    for (int i = 0; i < std::ssize(tracers); ++i) numbers.insert(tracers[i].id(), i);
    Arrays state;
    read_state(inputs_, state);
    for (mx::array& array : state) {
      if (const int number = numbers.find(array.id()); number != IdMap::kAbsent)
        array = inputs[number];
    }
    write_state(inputs_, state);
  }

  nb::object fun_;
  nb::object stock_;  // mx.compile of the same
  nb::object inputs_;
  nb::object outputs_;
  bool shapeless_;
  LruCache<Trace> traces_{kMaxNodes};
};

}  // namespace

void bind_compiled_function(nb::module_& m) {
  static std::array<PyType_Slot, 3> slots{
      {{Py_tp_traverse, reinterpret_cast<void*>(&CompiledFunction::traverse)},
       {Py_tp_clear, reinterpret_cast<void*>(&CompiledFunction::clear)}}};
  nb::class_<CompiledFunction>(m, "CompiledFunction", nb::type_slots(slots.data()))
      .def(nb::init<nb::object, nb::object, nb::object, nb::object, bool>(), "fun"_a, "stock"_a,
           "inputs"_a.none(), "outputs"_a.none(), "shapeless"_a)
      .def("__call__", &CompiledFunction::call);
  m.attr("max_traces") = kMaxTraces;
}

}  // namespace strided
