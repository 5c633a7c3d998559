// The CPU's arithmetic: one struct for each row of the op table (a few are in vector_arithmetic.h).
//
// `apply` takes items, and the compiler vectorises it where it can. An op that also has `simd` uses
// that for float32, and `apply` for float64. One of chunk_arithmetic.h may take whole chunks.
#pragma once

#include <cmath>
#include <numbers>
#include <type_traits>

#include "cpu/simd/chunk_arithmetic.h"
#include "cpu/simd/float_math.h"
#include "cpu/simd/vector_arithmetic.h"

namespace strided::cpu::STRIDED_ISA::ops {

#define STRIDED_UNARY(expression)      \
  template <typename T>                \
  static STRIDED_INLINE T apply(T a) { \
    return static_cast<T>(expression); \
  }
#define STRIDED_BINARY(expression)          \
  template <typename T>                     \
  static STRIDED_INLINE T apply(T a, T b) { \
    return static_cast<T>(expression);      \
  }
// A function that the C library and xsimd both have, accurately enough.
#define STRIDED_LIBRARY(function)                                         \
  STRIDED_UNARY(std::function(a))                                         \
  static STRIDED_INLINE Floats simd(Floats a) {                           \
    return batch_by_batch(a, [](Batch x) { return xsimd::function(x); }); \
  }

template <typename T>
STRIDED_INLINE bool is_negative(T a) {
  if constexpr (std::is_unsigned_v<T>) {
    return static_cast<void>(a), false;
  } else {
    return a < 0;
  }
}

template <typename T>
STRIDED_INLINE bool is_shift_count(T b) {
  return static_cast<std::make_unsigned_t<T>>(b) < 8 * sizeof(T);
}

// clang-format off
struct Negative : Signless { STRIDED_UNARY(-a) };
struct Sign { STRIDED_UNARY(is_negative(a) ? T(-1) : a > 0 ? T(1) : T(0)) };
struct Square : Signless { STRIDED_UNARY(Multiply::apply(a, a)) };
struct BitwiseInvert : Signless { STRIDED_UNARY(~a) };
struct Ceil { STRIDED_UNARY(std::ceil(a)) };
struct Floor { STRIDED_UNARY(std::floor(a)) };
struct Round { STRIDED_UNARY(std::rint(a)) };
struct Sqrt { STRIDED_UNARY(std::sqrt(a)) };
struct Rsqrt { STRIDED_UNARY(1 / std::sqrt(a)) };
struct ArcSin { STRIDED_LIBRARY(asin) };
struct ArcCos { STRIDED_LIBRARY(acos) };
struct ArcTan { STRIDED_LIBRARY(atan) };
struct Divide { STRIDED_BINARY(a / b) };
struct BitwiseAnd : Signless { STRIDED_BINARY(a & b) };
struct BitwiseOr : Signless { STRIDED_BINARY(a | b) };
struct BitwiseXor : Signless { STRIDED_BINARY(a ^ b) };
struct LeftShift : Signless { STRIDED_BINARY(is_shift_count(b) ? a << b : 0) };
struct RightShift { STRIDED_BINARY(is_shift_count(b) ? a >> b : is_negative(a) ? T(-1) : T(0)) };
struct MultiplyHigh : Signless, HighProducts { STRIDED_BINARY((static_cast<__uint128_t>(a) * b) >> 64) };
struct UpperHalf : Signless { STRIDED_UNARY(a >> 32) };
struct JoinHalves : Signless { STRIDED_BINARY(a | b << 32) };
using LogicalAnd = BitwiseAnd;
using LogicalOr = BitwiseOr;

#define STRIDED_COMPARISON(operator) \
  template <typename T> static STRIDED_INLINE uint8_t apply(T a, T b) { return a operator b; }
struct Equal : Signless, Comparison<Op::Equal> { STRIDED_COMPARISON(==) };
struct NotEqual : Signless, Comparison<Op::NotEqual> { STRIDED_COMPARISON(!=) };
struct Less : Comparison<Op::Less> { STRIDED_COMPARISON(<) };
struct LessEqual : Comparison<Op::LessEqual> { STRIDED_COMPARISON(<=) };
struct Greater : Comparison<Op::Greater> { STRIDED_COMPARISON(>) };
struct GreaterEqual : Comparison<Op::GreaterEqual> { STRIDED_COMPARISON(>=) };
#undef STRIDED_COMPARISON
// clang-format on

struct LogicalNot : Signless {
  template <typename T>
  static STRIDED_INLINE uint8_t apply(T a) {
    return a == 0;
  }
};

struct Select : Signless, Selection {
  template <typename T>
  static STRIDED_INLINE T apply(uint8_t a, T b, T c) {
    return a != 0 ? b : c;
  }
};

// As in metal/functions.h.
struct Threefry : Signless {
  static STRIDED_INLINE uint64_t apply(uint64_t key, uint64_t counters) {
    constexpr std::array kTurns{17, 29, 16, 24, 13, 15, 26, 6};
    const auto lower = static_cast<uint32_t>(key);
    const auto upper = static_cast<uint32_t>(key >> 32);
    const std::array keys{lower, upper, lower ^ upper ^ 0x1bd11bdaU};
    uint32_t x = static_cast<uint32_t>(counters) + lower;
    uint32_t y = static_cast<uint32_t>(counters >> 32) + upper;
#pragma GCC unroll 5
    for (uint32_t group = 1; group <= 5; ++group) {
#pragma GCC unroll 4
      for (uint32_t round = 0; round < 4; ++round) {
        x += y;
        y = std::rotl(y, kTurns[group % 2 * 4 + round]) ^ x;
      }
      x += keys[group % 3];
      y += keys[(group + 1) % 3] + group;
    }
    return x | uint64_t{y} << 32;
  }
};

struct Abs {
  template <typename T>
  static STRIDED_INLINE T apply(T a) {
    if constexpr (std::is_floating_point_v<T>) {
      return std::fabs(a);
    } else {
      return is_negative(a) ? Negative::apply<ItemOf<Negative, T>>(a) : a;
    }
  }
};

// Integers never trap: x // 0 is 0, x % 0 is x, and the lowest value over -1 wraps.
struct FloorDivide {
  template <typename T>
  static STRIDED_INLINE T apply(T a, T b) {
    if constexpr (std::is_floating_point_v<T>) {
      return std::floor(a / b);
    } else {
      if (b == 0) return 0;
      if (is_negative(b) && b == T(-1)) return Negative::apply<ItemOf<Negative, T>>(a);
      return a / b - ((a % b != 0) & (is_negative(a) != is_negative(b)));
    }
  }
};

struct Remainder {
  template <typename T>
  static STRIDED_INLINE T apply(T a, T b) {
    T rest;
    if constexpr (std::is_floating_point_v<T>) {
      rest = std::fmod(a, b);
    } else {
      if (b == 0) return a;
      rest = is_negative(b) && b == T(-1) ? 0 : a % b;
    }
    return rest != 0 && is_negative(rest) != is_negative(b) ? rest + b : rest;
  }
};

struct Power {
  template <typename T>
  static STRIDED_INLINE T apply(T a, T b) {
    if constexpr (std::is_floating_point_v<T>) {
      return std::pow(a, b);
    } else {
      if (is_negative(b)) return 0;
      ItemOf<Multiply, T> base = a;
      ItemOf<Multiply, T> product = 1;
      for (; b != 0; b >>= 1, base = Square::apply(base)) {
        if ((b & 1) != 0) product = Multiply::apply(product, base);
      }
      return product;
    }
  }
  static STRIDED_INLINE Floats simd(Floats a, Floats b) {
    Mask is_square_or_cube = b == choose(b == 2, 2, 3);
    return where_good<Power>(is_square_or_cube, a * a * choose(b == 2, 1, a), a, b);
  }
};

struct Exp {
  STRIDED_UNARY(std::exp(a))
  static STRIDED_INLINE Floats simd(Floats a) { return exponential(a); }
};

struct Expm1 {
  STRIDED_UNARY(std::expm1(a))
  static STRIDED_INLINE Floats simd(Floats a) {
    Floats result = choose(a == 0, a, expm1_of_normal(at_least(a, -20)));
    Mask large = a > kExpNormalLimit;
    return any(large) ? choose(large, exp_of_any(a), result) : result;
  }
};

struct Log {
  STRIDED_UNARY(std::log(a))
  static STRIDED_INLINE Floats simd(Floats a) { return logarithm(a); }
};

struct Log2 {
  STRIDED_UNARY(std::log2(a))
  static STRIDED_INLINE Floats simd(Floats a) {
    LogParts parts = log_parts(a);
    return fused(parts.of_fraction, std::numbers::log2e_v<float>, parts.exponent);
  }
};

struct Log10 {
  STRIDED_UNARY(std::log10(a))
  static STRIDED_INLINE Floats simd(Floats a) {
    LogParts parts = log_parts(a);
    return fused(parts.exponent, 0.30103f, parts.of_fraction * std::numbers::log10e_v<float>);
  }
};

struct Log1p {
  STRIDED_UNARY(std::log1p(a))
  static STRIDED_INLINE Floats simd(Floats a) { return choose(a == 0, a, log_one_plus(a)); }
};

struct Sigmoid {
  STRIDED_UNARY(a < -40 ? std::exp(a) : 1 / (1 + std::exp(-a)))
  static STRIDED_INLINE Floats simd(Floats a) {
    if (all(magnitude(a) < kExpNormalLimit)) [[likely]]
      return 1 / (1 + exp_of_normal(-a));
    Mask tiny = a < -kExpNormalLimit;
    Floats power = exp_of_any(choose(tiny, a, -a));
    return choose(tiny, power, 1 / (1 + power));
  }
};

struct Sinh {
  STRIDED_UNARY(std::sinh(a))
  static STRIDED_INLINE Floats simd(Floats a) {
    Floats x = magnitude(a);
    Floats e = expm1_of_normal(x);
    Floats result = (e + e / (e + 1)) * 0.5f;
    Mask large = x > kExpNormalLimit;
    if (any(large)) result = choose(large, half_exponential(x), result);
    return times_sign(result, a);
  }
};

struct Cosh {
  STRIDED_UNARY(std::cosh(a))
  static STRIDED_INLINE Floats simd(Floats a) {
    Floats x = magnitude(a);
    Floats e = exponential(x);
    Floats result = fused(e, 0.5f, 0.5f / e);
    Mask large = x > kExpNormalLimit;
    return any(large) ? choose(large, half_exponential(x), result) : result;
  }
};

struct Tanh {
  STRIDED_UNARY(std::tanh(a))
  static STRIDED_INLINE Floats simd(Floats a) {
    Floats x = at_most(magnitude(a), 10);
    Floats e = expm1_of_normal(x + x);
    return times_sign(e / (e + 2), a);
  }
};

struct Sin {
  STRIDED_UNARY(std::sin(a))
  static STRIDED_INLINE Floats simd(Floats a) {
    Floats x = magnitude(a);
    Floats rounded = fused(x, std::numbers::inv_pi_v<float>, kRounder);
    Floats sine = signed_sine(minus_half_turns(x, rounded - kRounder), rounded);
    return where_good<Sin>(is_moderate_angle(a), times_sign(sine, a), a);
  }
};

struct Cos {
  STRIDED_UNARY(std::cos(a))
  static STRIDED_INLINE Floats simd(Floats a) {
    Floats x = magnitude(a);
    Floats rounded = fused(x, std::numbers::inv_pi_v<float>, 0.5f) + kRounder;
    Floats cosine = signed_sine(minus_half_turns(x, rounded - kRounder - 0.5f), rounded);
    return where_good<Cos>(is_moderate_angle(a), cosine, a);
  }
};

struct Tan {
  STRIDED_UNARY(std::tan(a))
  static STRIDED_INLINE Floats simd(Floats a) {
    Floats x = magnitude(a);
    Floats rounded = fused(x, 2 * std::numbers::inv_pi_v<float>, kRounder);
    Floats r = minus_half_turns(x, (rounded - kRounder) * 0.5f);
    Floats square = r * r;
    Floats tail = polynomial(square, 0.33333123f, 0.13339688f, 0.0533373f, 0.024695601f,
                             0.002692012f, 0.00963978f);
    Floats tangent = fused(tail * square, r, r);
    Mask even = times_sign(1, from_bits(bits_of(rounded) << 31)) > 0;
    return where_good<Tan>(is_moderate_angle(a), times_sign(choose(even, tangent, -1 / tangent), a),
                           a);
  }
};

// Past this, x * x + 1 is x * x, and the inverse hyperbolic functions are log(2x).
inline constexpr float kHugeHyperbolic = 0x1p20f;

// log(1 + y), or log(2x) where x is huge.
STRIDED_INLINE Floats hyperbolic_log(Floats x, Floats y) {
  Mask huge = x > kHugeHyperbolic;
  return log_one_plus(choose(huge, x - 1, y)) + choose(huge, std::numbers::ln2_v<float>, 0);
}

struct ArcSinh {
  STRIDED_UNARY(std::asinh(a))
  static STRIDED_INLINE Floats simd(Floats a) {
    Floats x = magnitude(a);
    return times_sign(hyperbolic_log(x, x + x * x / (1 + root(fused(x, x, 1)))), a);
  }
};

struct ArcCosh {
  STRIDED_UNARY(std::acosh(a))
  static STRIDED_INLINE Floats simd(Floats a) {
    Floats t = a - 1;
    return hyperbolic_log(a, t + root(t) * root(a + 1));
  }
};

struct ArcTanh {
  STRIDED_UNARY(std::atanh(a))
  static STRIDED_INLINE Floats simd(Floats a) {
    Floats x = magnitude(a);
    Floats result = log_one_plus((x + x) / (1 - x)) * 0.5f;
    return choose(x > 1, kNan, times_sign(result, a));
  }
};

struct ArcTan2 {
  STRIDED_BINARY(std::atan2(a, b))
  static STRIDED_INLINE Floats simd(Floats a, Floats b) {
    Floats slope = magnitude(a / b);
    Floats angle = ArcTan::simd(slope);
    Mask leftward = times_sign(1, b) < 0;
    Floats result = times_sign(choose(leftward, std::numbers::pi_v<float> - angle, angle), a);
    return where_good<ArcTan2>(slope == slope, result, a, b);
  }
};

struct Erf {
  STRIDED_UNARY(std::erf(a))
  static STRIDED_INLINE Floats simd(Floats a) {
    Floats x = at_most(magnitude(a), 4);
    Floats near = fused(polynomial(x * x, 0.12837912f, -0.37612325f, 0.11280175f, -0.026711227f,
                                   0.004917484f, -0.00056312163f),
                        x, x);
    // The fourth root of 1 - erf(x) is smooth enough for a short polynomial.
    Floats fourth_root = polynomial(x - 2, 0.26152208f, -0.28886306f, 0.09914372f, 0.006925706f,
                                    -0.012239783f, 0.0014796399f, 0.000728668f, -0.00015712994f);
    Floats square = fourth_root * fourth_root;
    return times_sign(choose(x < 1, near, fused(-square, square, 1)), a);
  }
};

struct ErfInv {
  static double apply(double a) {
    const double x = std::fabs(a);
    if (!(x < 1)) return a * (x == 1 ? kInfinity : std::numeric_limits<double>::quiet_NaN());
    // Halley's method triples the digits of a first guess, which has about one.
    const double slope = 2 * std::numbers::inv_sqrtpi;
    const double w = -std::log((1 - x) * (1 + x));
    double y = x < 0.5 ? x / slope : std::sqrt(w - 0.5 * std::log1p(0.8 * w));
    for (int step = 0; step < 4; ++step) {
      const double excess = x < 0.5 ? std::erf(y) - x : (1 - x) - std::erfc(y);
      y -= excess / (slope * std::exp(-y * y) + y * excess);
    }
    return std::copysign(y, a);
  }
  static STRIDED_INLINE Floats simd(Floats a) {
    Floats w = -logarithm((1 - a) * (1 + a));
    Floats ratio =
        polynomial(w, 0.8862269f, 0.23201482f, 0.011542798f, -0.0023213122f, -0.0001417304f,
                   5.3265354e-5f, 8.865241e-7f, -1.3380276e-6f, 1.5041098e-7f, -5.5498943e-9f);
    if (Mask far = w > 5; any(far)) {
      Floats tail = polynomial(root(w) - 3, 2.8329768f, 1.0016752f, 0.009445335f, -0.0076410174f,
                               0.0056849243f, -0.0035824918f, 0.0014920458f, -8.053454e-5f,
                               -0.00031570817f, 0.00012918291f);
      ratio = choose(far, tail, ratio);
    }
    return ratio * a;
  }
};

// Equal infinities have no difference, and need none.
struct LogAddExp {
  STRIDED_BINARY(Maximum::apply(a, b) + std::log1p(std::exp(a == b ? 0 : -std::fabs(a - b))))
  static STRIDED_INLINE Floats simd(Floats a, Floats b) {
    Floats high = choose(a > b, a, b);
    Floats low = choose(a > b, b, a);
    Floats gap = choose(a == b, 0, low - high);
    // exp magnifies the rounding of the gap, so that is put back.
    Floats lost = choose(magnitude(gap - low) < 128, (low - gap) - high, 0);
    Floats power = exponential(gap);
    return high + log_one_plus(fused(power, lost, power));
  }
};

#undef STRIDED_UNARY
#undef STRIDED_BINARY
#undef STRIDED_LIBRARY

}  // namespace strided::cpu::STRIDED_ISA::ops
