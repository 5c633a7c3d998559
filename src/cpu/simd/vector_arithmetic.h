// The ops that folds and merged maps use too. They take items, or vectors of them.
#pragma once

#include <array>
#include <bit>
#include <type_traits>

#include "cpu/simd/access.h"

namespace strided::cpu::STRIDED_ISA::ops {

// The base of an op that gives the same bits for signed and unsigned integers. It is compiled for
// the unsigned ones alone, where overflow wraps.
struct Signless {};

template <typename Arithmetic, typename T>
using ItemOf =
    typename std::conditional_t<std::is_base_of_v<Signless, Arithmetic> && std::is_integral_v<T>,
                                std::make_unsigned<T>, std::type_identity<T>>::type;

struct Add : Signless {
  template <typename T>
  static STRIDED_INLINE T apply(T a, T b) {
    return a + b;
  }
};

struct Subtract : Signless {
  template <typename T>
  static STRIDED_INLINE T apply(T a, T b) {
    return a - b;
  }
};

struct Multiply : Signless {
  template <typename T>
  static STRIDED_INLINE T apply(T a, T b) {
    if constexpr (sizeof(T) < sizeof(unsigned)) {
      return unsigned{a} * b;  // promotion to int could overflow
    } else {
      return a * b;
    }
  }
};

struct ComplexMultiply : Signless {
  template <typename T>
  static STRIDED_INLINE T apply(T a, T b) {
    if constexpr (std::is_integral_v<T>) {
      const auto [a_re, a_im] = std::bit_cast<std::array<float, 2>>(uint64_t{a});
      const auto [b_re, b_im] = std::bit_cast<std::array<float, 2>>(uint64_t{b});
      return std::bit_cast<uint64_t>(
          std::array{a_re * b_re - a_im * b_im, a_re * b_im + a_im * b_re});
    } else {
      for (size_t i = 0; i < sizeof(T) / sizeof(uint64_t); ++i) a[i] = apply<uint64_t>(a[i], b[i]);
      return a;
    }
  }
};

// These give the second for a tie or a NaN, as x86 does in one instruction. GCC would not use it.
template <typename T>
STRIDED_INLINE T larger(T a, T b) {
  return a > b ? a : b;
}
template <typename T>
STRIDED_INLINE T smaller(T a, T b) {
  return a < b ? a : b;
}
#define STRIDED_EXTREMES(Floats, prefix)                                            \
  STRIDED_INLINE Floats larger(Floats a, Floats b) { return prefix##max_ps(a, b); } \
  STRIDED_INLINE Floats smaller(Floats a, Floats b) { return prefix##min_ps(a, b); }
#ifdef __AVX512F__
STRIDED_EXTREMES(__m512, _mm512_)
#endif
#ifdef __AVX2__
STRIDED_EXTREMES(__m256, _mm256_)
STRIDED_EXTREMES(__m128, _mm_)
#endif
#undef STRIDED_EXTREMES

// NaN wins, and a tie gives the second.
struct Maximum {
  template <typename T>
  static STRIDED_INLINE T apply(T a, T b) {
    const T other = larger(a, b);
    return a != a ? a : other;
  }
};

struct Minimum {
  template <typename T>
  static STRIDED_INLINE T apply(T a, T b) {
    const T other = smaller(a, b);
    return a != a ? a : other;
  }
};

}  // namespace strided::cpu::STRIDED_ISA::ops
