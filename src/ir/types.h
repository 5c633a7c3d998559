// The item types that kernels see. A bool is a U8 that holds 0 or 1, and a complex64 is stored
// as a U64.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>

namespace strided {

enum class Type : uint8_t { U8, U16, U32, U64, I8, I16, I32, I64, F16, BF16, F32, F64 };
inline constexpr int kTypeCount = 12;

constexpr int item_bytes(Type type) {
  constexpr std::array<int, kTypeCount> kBytes{1, 2, 4, 8, 1, 2, 4, 8, 2, 2, 4, 8};
  return kBytes[static_cast<int>(type)];
}

constexpr std::string_view type_name(Type type) {
  constexpr std::array<std::string_view, kTypeCount> kNames{
      "u8", "u16", "u32", "u64", "i8", "i16", "i32", "i64", "f16", "bf16", "f32", "f64"};
  return kNames[static_cast<int>(type)];
}

constexpr bool is_integer(Type type) { return type <= Type::I64; }
constexpr bool is_unsigned(Type type) { return type <= Type::U64; }
constexpr bool is_half(Type type) { return type == Type::F16 || type == Type::BF16; }

}  // namespace strided
