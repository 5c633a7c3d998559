#include "host/meaning.h"

#include <array>
#include <typeinfo>
#include <unordered_map>
#include <utility>

#include "host/id_map.h"

namespace strided {
namespace {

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

}  // namespace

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

[[gnu::flatten]] std::optional<Meaning> meaning_of(const mx::array& array) {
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

}  // namespace strided
