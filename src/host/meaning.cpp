#include "host/meaning.h"

#include <algorithm>
#include <array>
#include <typeinfo>
#include <unordered_map>
#include <utility>

#include "host/id_map.h"
#include "host/signatures.h"
#include "ir/arithmetic.h"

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
      {"Copy", {NodeKind::Broadcast}},  // to the same shape, and it shares its operand's buffer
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
      {"Real", {NodeKind::Cast}},
      {"Imag", {NodeKind::Imag}},
      {"Conjugate", {NodeKind::Conjugate}},
      {"RandomBits", {NodeKind::RandomBits}},
      {"Concatenate", {NodeKind::Concatenate}},
      {"Pad", {NodeKind::Pad}},
      {"SliceUpdate", {NodeKind::SliceUpdate}},
      {"SliceUpdate Sum", {NodeKind::SliceUpdate, Op::Add}},
      {"SliceUpdate Prod", {NodeKind::SliceUpdate, Op::Multiply}},
      {"SliceUpdate Max", {NodeKind::SliceUpdate, Op::Maximum}},
      {"SliceUpdate Min", {NodeKind::SliceUpdate, Op::Minimum}},
      {"Arange", {NodeKind::Arange}},
      {"AsStrided", {NodeKind::Window}},
      {"Gather", {NodeKind::Gather}},
      {"GatherAxis", {NodeKind::GatherAxis}},
      {"DynamicSlice", {NodeKind::DynamicSlice}},
      {"Scatter", {NodeKind::Scatter}},
      {"Scatter Sum", {NodeKind::Scatter, Op::Add}},
      {"Scatter Prod", {NodeKind::Scatter, Op::Multiply}},
      {"Scatter Max", {NodeKind::Scatter, Op::Maximum}},
      {"Scatter Min", {NodeKind::Scatter, Op::Minimum}},
      {"ScatterAxis", {NodeKind::ScatterAxis}},
      {"ScatterAxis Sum", {NodeKind::ScatterAxis, Op::Add}},
      {"DynamicSliceUpdate", {NodeKind::DynamicUpdate}},
      {"Sum", {NodeKind::Reduce, Op::Add}},
      {"Prod", {NodeKind::Reduce, Op::Multiply}},
      {"Max", {NodeKind::Reduce, Op::Maximum}},
      {"Min", {NodeKind::Reduce, Op::Minimum}},
      {"Or", {NodeKind::Reduce, Op::Maximum}},
      {"And", {NodeKind::Reduce, Op::Minimum}},
      {"CumSum", {NodeKind::Scan, Op::Add}},
      {"CumProd", {NodeKind::Scan, Op::Multiply}},
      {"CumMax", {NodeKind::Scan, Op::Maximum}},
      {"CumMin", {NodeKind::Scan, Op::Minimum}},
      {"CumLogAddExp", {NodeKind::Scan, Op::LogAddExp}},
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
  if (found == nullptr || !has_signature(array, found->kind, found->op)) return std::nullopt;
  if (found->kind != NodeKind::ArgReduce) return *found;
  switch (as<mx::ArgReduce>(array).state().first) {
    case mx::ArgReduce::ArgMax:
      return Meaning{NodeKind::ArgReduce, Op::Maximum};
    case mx::ArgReduce::ArgMin:
      return Meaning{NodeKind::ArgReduce, Op::Minimum};
  }
  return std::nullopt;
}

std::optional<Meaning> meaning_on_tape(const mx::array& entry) {
  const Meaning* const found = entry.has_primitive() ? look_up(entry.primitive()) : nullptr;
  if (found == nullptr) return std::nullopt;
  if (found->kind == NodeKind::Broadcast && entry.inputs().size() > 1) {
    const bool known = std::ranges::all_of(entry.inputs(), is_known, &mx::array::dtype);
    return known ? std::optional(*found) : std::nullopt;
  }
  const bool elementwise = is_elementwise(found->kind) || found->kind == NodeKind::Broadcast;
  return elementwise ? meaning_of(entry) : std::nullopt;
}

bool is_divmod(const mx::array& array) {
  return stock_name(array.primitive()) == "DivMod" && is_uniform(array, 2, 2) &&
         is_defined(Op::Remainder, to_dtype(array.dtype()));
}

bool is_split(const mx::array& array) {
  return stock_name(array.primitive()) == "Split" &&
         is_uniform(array, 1, array.siblings().size() + 1);
}

}  // namespace strided
