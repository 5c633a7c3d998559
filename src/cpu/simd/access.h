// Memory access for the microkernels. No item is assumed to be aligned.
//
// Everything in this folder lives in the namespace STRIDED_ISA. An inline function outside it
// would be compiled for several instruction sets under one name, and the linker would pick any.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

#include "cpu/plan/microkernels.h"

#ifdef __x86_64__
#include <immintrin.h>
#else
#include <arm_neon.h>
#endif

// Inlining without optimising makes functions that a sanitizer takes minutes to instrument.
#ifdef __OPTIMIZE__
#define STRIDED_INLINE_LAMBDA __attribute__((always_inline))
#else
#define STRIDED_INLINE_LAMBDA
#endif
#define STRIDED_INLINE inline STRIDED_INLINE_LAMBDA

// Marks a loop whose iterations touch different items, so that it is vectorised with no checks.
#ifdef __clang__
#pragma clang diagnostic ignored "-Wpass-failed"  // some arithmetic has no vector form
#define STRIDED_INDEPENDENT _Pragma("clang loop vectorize(assume_safety)")
#else
#define STRIDED_INDEPENDENT _Pragma("GCC ivdep")
#endif

namespace strided::cpu::STRIDED_ISA {

#if defined(__AVX512F__)
inline constexpr int kVectorBytes = 64;
#elif defined(__AVX2__)
inline constexpr int kVectorBytes = 32;
#else
inline constexpr int kVectorBytes = 16;
#endif

#if defined(__x86_64__) && !defined(__AVX2__)
inline constexpr bool kIsBaseline = true;
#else
inline constexpr bool kIsBaseline = false;
#endif

#ifdef __x86_64__
inline constexpr bool kCanStream = true;
#else
inline constexpr bool kCanStream = false;  // ARM cores notice a run of whole lines themselves
#endif

template <typename T>
STRIDED_INLINE T load(const std::byte* items, int64_t index = 0) {
  T value;
  std::memcpy(&value, items + index * static_cast<int64_t>(sizeof(T)), sizeof(T));
  return value;
}

template <typename T>
STRIDED_INLINE void store(std::byte* items, int64_t index, T value) {
  std::memcpy(items + index * static_cast<int64_t>(sizeof(T)), &value, sizeof(T));
}

// The compiler's own vectors, whose operators are those of their items.
template <typename T, int kBytes>
struct VectorOf {
  using Type [[gnu::vector_size(kBytes)]] = T;
};
template <typename T, int kBytes>
using Vector = typename VectorOf<T, kBytes>::Type;

using In = const std::byte*;

STRIDED_INLINE void copy_line(std::byte* to, In from) {
  using Part = Vector<uint8_t, kVectorBytes>;
  for (int i = 0; i < kLineBytes / kVectorBytes; ++i) store(to, i, load<Part>(from, i));
}

// Copies to an aligned place with stores that bypass the cache, and so do not first read the line
// that they replace.
template <int kBytes>
STRIDED_INLINE void stream_bytes(std::byte* to, In from) {
  _Pragma("GCC unroll 16") for (int at = 0; at < kBytes; at += kVectorBytes) {
#if defined(__AVX512F__)
    if constexpr (kBytes < kVectorBytes) {
      _mm256_stream_si256(reinterpret_cast<__m256i*>(to), load<__m256i>(from));
    } else {
      _mm512_stream_si512(reinterpret_cast<__m512i*>(to + at), load<__m512i>(from + at));
    }
#elif defined(__AVX2__)
    _mm256_stream_si256(reinterpret_cast<__m256i*>(to + at), load<__m256i>(from + at));
#elif defined(__x86_64__)
    _mm_stream_si128(reinterpret_cast<__m128i*>(to + at), load<__m128i>(from + at));
#else
    std::memcpy(to + at, from + at, kVectorBytes);
#endif
  }
}

// Calls `visit` with a value of the C++ type that holds `type`. A half type is held as its bits.
template <typename Visit>
auto with_type(Type type, Visit visit) {
  switch (type) {
    case Type::U8:
      return visit(uint8_t{});
    case Type::U16:
    case Type::F16:
    case Type::BF16:
      return visit(uint16_t{});
    case Type::U32:
      return visit(uint32_t{});
    case Type::U64:
      return visit(uint64_t{});
    case Type::I8:
      return visit(int8_t{});
    case Type::I16:
      return visit(int16_t{});
    case Type::I32:
      return visit(int32_t{});
    case Type::I64:
      return visit(int64_t{});
    case Type::F32:
      return visit(float{});
    case Type::F64:
      break;
  }
  return visit(double{});
}

// Calls `visit` with an unsigned integer of 1, 2, 4 or 8 bytes.
template <typename Visit>
STRIDED_INLINE auto with_size(int64_t bytes, Visit visit) {
  if (bytes == 1) return visit(uint8_t{});
  if (bytes == 2) return visit(uint16_t{});
  if (bytes == 4) return visit(uint32_t{});
  return visit(uint64_t{});
}

}  // namespace strided::cpu::STRIDED_ISA
