// The ops that folds and mixed maps use too. They take items, or vectors of them.
#pragma once

#include <type_traits>

#include "cpu/simd/access.h"

namespace strided::cpu::STRIDED_ISA::ops {

// The base of an op that gives the same bits for signed and unsigned integers. It is compiled for
// the unsigned ones alone, where overflow wraps.
struct Signless {};

template <typename Arithmetic, typename T>
using Operand =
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

// NaN wins, and a tie gives the second.
struct Maximum {
  template <typename T>
  static STRIDED_INLINE T apply(T a, T b) {
    const T larger = a > b ? a : b;
    return a != a ? a : larger;
  }
};

struct Minimum {
  template <typename T>
  static STRIDED_INLINE T apply(T a, T b) {
    const T smaller = a < b ? a : b;
    return a != a ? a : smaller;
  }
};

}  // namespace strided::cpu::STRIDED_ISA::ops
