#include "graph/summary.h"

#include <algorithm>
#include <array>
#include <typeinfo>
#include <unordered_map>
#include <utility>

#include "graph/evaluate.h"
#include "graph/id_map.h"
#include "graph/internals.h"
#include "graph/primitive.h"

namespace strided {
namespace {

// A longer tape is left to MLX, since no kernel of ours would hold it.
constexpr size_t kLongestTape = kMaxSteps;
// A sum of this many items, such as one over the chosen experts, errs no more than a few adds do.
constexpr size_t kLongestShortRow = 8;

const std::unordered_map<std::string_view, Meaning>& meanings() {
  // Leaked, like all tables here: another thread may still be lowering at exit.
  static const auto* table = new std::unordered_map<std::string_view, Meaning>{
#define STRIDED_MEANING(op, ...) {#op, {NodeKind::Map, Op::op}},
      STRIDED_MLX_OPS(STRIDED_MEANING)
#undef STRIDED_MEANING
          {"StopGradient", {NodeKind::StopGradient}},
      {"Broadcast", {NodeKind::Broadcast}},
      {"Transpose", {NodeKind::Transpose}},
      {"Slice", {NodeKind::Slice}},
      {"Squeeze", {NodeKind::Squeeze}},
      {"ExpandDims", {NodeKind::Squeeze}},
      {"Reshape", {NodeKind::Reshape}},
      {"Flatten", {NodeKind::Reshape}},
      {"Unflatten", {NodeKind::Reshape}},
      {"Full", {NodeKind::Full}},
      {"Contiguous", {NodeKind::Contiguous}},
      {"AsType", {NodeKind::Cast}},
      {"Concatenate", {NodeKind::Concatenate}},
      {"Pad", {NodeKind::Pad}},
      {"SliceUpdate", {NodeKind::SliceUpdate}},
      {"Sum", {NodeKind::Reduce, Op::Add}},
      {"Prod", {NodeKind::Reduce, Op::Multiply}},
      {"Max", {NodeKind::Reduce, Op::Maximum}},
      {"Min", {NodeKind::Reduce, Op::Minimum}},
      {"Or", {NodeKind::Reduce, Op::Maximum}},
      {"And", {NodeKind::Reduce, Op::Minimum}},
      {"ArgReduce", {NodeKind::ArgReduce}},
      {"Softmax", {NodeKind::Softmax}},
      {"LogSumExp", {NodeKind::LogSumExp}},
  };
  return *table;
}

[[gnu::noinline]] const Meaning* look_up_by_text(const mx::Primitive& primitive) {
  const auto found = meanings().find(stock_name(primitive));
  return found == meanings().end() ? nullptr : &found->second;
}

// The names in the table are literals, so the address of one stands for its text.
const Meaning* look_up(const mx::Primitive& primitive) {
  struct Entry {
    const std::type_info* type;
    const char* name;
    const Meaning* meaning;
  };
  thread_local std::array<Entry, 256> recent{};
  const char* const name = primitive.name();
  const auto matches = [&](const Entry& e) {
    return e.name == name && e.type == &typeid(primitive);
  };
  const size_t place = scatter(reinterpret_cast<std::uintptr_t>(name)) % recent.size();
  Entry& entry = recent[place];
  if (matches(entry)) return entry.meaning;
  // Two common names may share a place.
  std::swap(entry, recent[place ^ 1]);
  if (!matches(entry)) entry = {&typeid(primitive), name, look_up_by_text(primitive)};
  return entry.meaning;
}

// MLX may misread an overlapping view, which the result of these nodes is not.
bool is_made_afresh(const mx::array& array) {
  if (!is_pending(array)) return false;
  const Meaning* const meaning = look_up(array.primitive());
  if (meaning == nullptr) return stock_name(array.primitive()).starts_with("Gather");
  return meaning->kind == NodeKind::Map || meaning->kind == NodeKind::Softmax;
}

[[gnu::noinline]] bool is_sound_on_gpu(NodeKind reduction, const mx::array& array) {
  if (reduction == NodeKind::Softmax) {
    return array.dtype() == mx::float32 || as<mx::Softmax>(array).state();
  }
  const mx::array& operand = array.inputs()[0];
  if (array.dtype() == mx::float16) return false;  // it may be a mean
  return reduction == NodeKind::Reduce && operand.size() != 0 &&
         operand.size() <= kLongestShortRow * array.size() && is_made_afresh(operand);
}

// Whether it is vmap's work, or may yet be.
[[gnu::noinline]] bool may_be_batched(const mx::array& array) {
  const auto differs = [&](const mx::array& input) { return input.shape() != array.shape(); };
  return is_marked_as_tracer(array) || std::ranges::any_of(array.inputs(), differs);
}

// Whether docs/numerics.md promises more for this node than MLX gives.
bool is_unsafe_in_mlx(const Meaning& meaning, const mx::array& array) {
  const mx::Stream& stream = array.primitive().stream();
  if (reduces(meaning.kind)) return !uses_gpu(stream) || !is_sound_on_gpu(meaning.kind, array);
  if (meaning.kind != NodeKind::Map) return false;
  const OpInfo& op = info(meaning.op);
  if (op.has(kBitwise)) return may_be_batched(array);
  if (is_integer(to_dtype(array.dtype()).type)) return op.has(kDivides);
  return op.has(kApproximate) && stream.device.type == mx::Device::cpu;
}

// Whether its bytes may be other than 0 and 1, as after a view of uint8 items.
[[gnu::noinline]] bool may_hold_odd_bools(const mx::array* array) {
  for (; is_pending(*array); array = array->inputs().data()) {
    const Meaning* const meaning = look_up(array->primitive());
    if (meaning == nullptr) return true;
    if (writes_memory(meaning->kind) && meaning->kind != NodeKind::Full)
      return meaning->kind == NodeKind::Contiguous || is_piecewise(meaning->kind);
  }
  return true;
}

bool may_leave_its_buffer(const mx::array* array) {
  for (; is_pending(*array); array = array->inputs().data()) {
    const Meaning* const meaning = look_up(array->primitive());
    if (meaning == nullptr) return std::string_view(array->primitive().name()) == "AsStrided";
    if (meaning->kind >= NodeKind::Reshape) return false;  // which is asked in its turn
  }
  return array->data_shared_ptr() != nullptr && array->size() != 0 &&
         !stays_inside(*array, array->buffer_size());
}

// The same for what the node reads.
bool has_unsafe_input(const Meaning& meaning, const mx::array& array) {
  if (meaning.kind < NodeKind::Reshape) return false;  // a view reads nothing
  const bool computes = meaning.kind == NodeKind::Map || meaning.kind == NodeKind::Cast;
  return std::ranges::any_of(array.inputs(), [&](const mx::array& input) {
    const bool is_condition = meaning.op == Op::Select && &input == array.inputs().data();
    return may_leave_its_buffer(&input) ||
           (computes && input.dtype() == mx::bool_ && !is_condition && may_hold_odd_bools(&input));
  });
}

bool broadcasts_to(const mx::Shape& shape, const mx::Shape& whole) {
  const auto fits = [](int extent, int target) { return extent == 1 || extent == target; };
  return shape.size() <= whole.size() &&
         std::equal(shape.begin(), shape.end(), whole.end() - shape.size(), fits);
}

[[gnu::noinline]] void summarize_compiled(const mx::Compiled& compiled, const mx::Shape& shape,
                                          Summary& summary) {
  const std::vector<mx::array>& tape = tape_of(compiled);
  if (tape.empty() || tape.size() > kLongestTape || outputs_of(compiled).size() != 1 ||
      outputs_of(compiled)[0].id() != tape.back().id()) {
    return;
  }
  bool unsafe_in_mlx = false;
  for (const mx::array& entry : tape) {
    const std::optional<Meaning> meaning = meaning_on_tape(entry);
    if (!meaning) return;
    // A shapeless function's result has the shape of its operands, whatever it is broadcast to.
    if (has_fixed_shape(entry, meaning->kind) && !broadcasts_to(entry.shape(), shape)) return;
    unsafe_in_mlx = unsafe_in_mlx || is_unsafe_in_mlx(*meaning, entry);
  }
  summary.form = Summary::Compiled;
  summary.meaning = {NodeKind::Map};
  summary.unsafe_in_mlx = unsafe_in_mlx;
}

}  // namespace

std::string_view stock_name(const mx::Primitive& primitive) {
  if (!std::string_view(typeid(primitive).name()).starts_with("N3mlx4core")) return {};
  // Its own name() lists its tape.
  return as_compiled(primitive) != nullptr ? "Compiled" : primitive.name();
}

const mx::Compiled* as_compiled(const mx::Primitive& primitive) {
  // There is one copy of the name, in libmlx, so its text need not be compared.
  const bool same = typeid(primitive).name() == typeid(mx::Compiled).name();
  return same ? static_cast<const mx::Compiled*>(&primitive) : nullptr;
}

std::optional<Meaning> meaning_of(const mx::array& array) {
  const Meaning* const found = look_up(array.primitive());
  if (found == nullptr) return std::nullopt;
  Meaning meaning = *found;
  const std::vector<mx::array>& inputs = array.inputs();
  const bool computes =
      meaning.kind == NodeKind::Cast || meaning.kind == NodeKind::Map || reduces(meaning.kind);
  if (computes && (array.dtype() == mx::complex64 || inputs.back().dtype() == mx::complex64)) {
    return std::nullopt;
  }
  // In a shapeless trace a Broadcast has more inputs, which give it its shape.
  if (meaning.kind == NodeKind::Broadcast && inputs.size() != 1) return std::nullopt;
  if (meaning.kind == NodeKind::Pad && inputs[1].size() != 1) return std::nullopt;
  if (meaning.kind == NodeKind::ArgReduce) {
    const bool highest = as<mx::ArgReduce>(array).state().first == mx::ArgReduce::ArgMax;
    meaning.op = highest ? Op::Maximum : Op::Minimum;
  }
  return meaning;
}

std::optional<Meaning> meaning_on_tape(const mx::array& entry) {
  const Meaning* const found = entry.has_primitive() ? look_up(entry.primitive()) : nullptr;
  if (found == nullptr) return std::nullopt;
  if (found->kind == NodeKind::Broadcast) return *found;
  const bool elementwise = found->kind == NodeKind::Map || found->kind == NodeKind::Cast;
  return elementwise ? meaning_of(entry) : std::nullopt;
}

// It runs for every node, so all but its rare calls are inlined.
[[gnu::flatten]] Summary summarize(const mx::array& array) {
  mx::Primitive& primitive = array.primitive();
  Summary summary{.on_gpu = uses_gpu(primitive.stream()),
                  .stream = primitive.stream().index,
                  .bytes = array.nbytes()};
  if (const std::optional<Meaning> meaning = meaning_of(array)) {
    // MLX updates an array that exists, such as a KV cache, in place.
    if (meaning->kind == NodeKind::SliceUpdate && !is_pending(array.inputs()[0])) return summary;
    summary.form = Summary::Stock;
    summary.meaning = *meaning;
    summary.unsafe_in_mlx = is_unsafe_in_mlx(*meaning, array) || has_unsafe_input(*meaning, array);
    if (reduces(meaning->kind)) summary.bytes = std::max(summary.bytes, array.inputs()[0].nbytes());
  } else if (const Strided* own = Strided::of(array)) {
    summary.form = Summary::Lowered;
    summary.meaning = {own->region().root().kind};
  } else if (const mx::Compiled* compiled = as_compiled(primitive)) {
    summarize_compiled(*compiled, array.shape(), summary);
    if (summary.form == Summary::Compiled && has_unsafe_input(summary.meaning, array))
      summary.unsafe_in_mlx = true;
  }
  return summary;
}

}  // namespace strided
