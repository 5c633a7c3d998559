// What the float32 functions of arithmetic.h share.
//
// A lane's bits must not depend on its neighbours, so a shortcut that a whole vector takes gives
// exactly what the long way gives. Polynomials are minimax fits of the error in the final result.
#pragma once

#include <limits>
#include <numbers>

#include "cpu/simd/bundle.h"

namespace strided::cpu::STRIDED_ISA {

inline constexpr float kNan = std::numeric_limits<float>::quiet_NaN();
inline constexpr float kInfinity = std::numeric_limits<float>::infinity();
// Adding this rounds to an integer, and leaves that integer in the low bits.
inline constexpr float kRounder = 0x1.8p23f;
// Within this of 0, exp is a normal number.
inline constexpr float kExpNormalLimit = 87;

STRIDED_INLINE Floats times_sign(Floats y, Floats x) { return y ^ (x & Floats(-0.0f)); }

// Coefficients go from the constant term up.
template <typename... Higher>
STRIDED_INLINE Floats polynomial(Floats x, float lowest, Higher... higher) {
  if constexpr (sizeof...(higher) == 0) {
    return static_cast<void>(x), lowest;
  } else {
    return fused(polynomial(x, higher...), x, lowest);
  }
}

// Keeps the `good` lanes of `result`, and gives the others to Arithmetic's scalar form.
template <typename Arithmetic, typename... Operands>
[[gnu::noinline, gnu::cold]] Floats repair(Mask good, Floats result, Operands... operands) {
  Floats keep = choose(good, 1, 0);
  const auto lane = [](const Floats& x, int i) { return load<float>(reinterpret_cast<In>(&x), i); };
  for (int i = 0; i < kBundleItems; ++i) {
    if (lane(keep, i) != 0) continue;
    store(reinterpret_cast<std::byte*>(&result), i, Arithmetic::apply(lane(operands, i)...));
  }
  return result;
}

template <typename Arithmetic, typename... Operands>
STRIDED_INLINE Floats where_good(Mask good, Floats result, Operands... operands) {
  if (all(good)) [[likely]]
    return result;
  return repair<Arithmetic>(good, result, operands...);
}

// exp(x) = (1 + fraction) * 2^n, where n is in the low bits of `rounded`.
struct ExpParts {
  Floats fraction;
  Floats rounded;

  [[nodiscard]] STRIDED_INLINE Ints exponent_bits() const { return bits_of(rounded) << 23; }
};

STRIDED_INLINE ExpParts exp_parts(Floats x) {
  Floats rounded = fused(x, 1.442695f, kRounder);
  Floats n = rounded - kRounder;
  // The first part of ln 2 is short, so its product is exact even without FMA.
  Floats r = fused(n, 2.12194440e-4f, fused(n, -0.693359375f, x));
  Floats tail = polynomial(r, 0.49999997f, 0.16666546f, 0.041667435f, 0.008366259f, 0.0013870646f);
  return {fused(r * r, tail, r), rounded};
}

STRIDED_INLINE Floats exp_of_normal(Floats x) {
  ExpParts parts = exp_parts(x);
  return from_bits(bits_of(parts.fraction + 1) + parts.exponent_bits());
}

#ifdef __AVX512F__
// One instruction scales by any power of two, so there is no shortcut to take.
STRIDED_INLINE Floats exp_of_any(Floats x) {
  ExpParts parts = exp_parts(at_most(x, 89));
  return scaled_or_zero(parts.fraction + 1, parts.rounded - kRounder, x < -104);
}

STRIDED_INLINE Floats exponential(Floats x) { return exp_of_any(x); }
#else
[[gnu::noinline]] inline Floats exp_of_any(Floats x) {
  // Lanes that underflow to 0 are kept out of the arithmetic, where they would be slow.
  Mask vanishes = x < -104;
  ExpParts parts = exp_parts(choose(vanishes, 0, at_most(x, 89)));
  // 2^n is out of range at both ends, and its two halves are not.
  Ints n = bits_of(parts.rounded) - bits_of(kRounder);
  Ints half = n >> 1;
  const auto power_of_two = [](Ints exponent)
                                STRIDED_INLINE_LAMBDA { return from_bits((exponent + 127) << 23); };
  return choose(vanishes, 0, (parts.fraction + 1) * power_of_two(half) * power_of_two(n - half));
}

STRIDED_INLINE Floats exponential(Floats x) {
  if (all(magnitude(x) < kExpNormalLimit)) [[likely]]
    return exp_of_normal(x);
  return exp_of_any(x);
}
#endif

// For x within kExpNormalLimit of 0, or NaN.
STRIDED_INLINE Floats expm1_of_normal(Floats x) {
  ExpParts parts = exp_parts(x);
  Floats scale = from_bits(parts.exponent_bits() + bits_of(1));
  return fused(parts.fraction, scale, scale - 1);
}

// exp(x) / 2, which is finite for a little longer than exp(x).
[[gnu::noinline]] inline Floats half_exponential(Floats x) {
  Floats half = exp_of_any(x * 0.5f);
  return half * 0.5f * half;
}

// log(x) = of_fraction + exponent * log(2).
struct LogParts {
  Floats of_fraction;
  Floats exponent;
};

STRIDED_INLINE LogParts log_parts_of_normal(Floats x) {
  Ints exponent = (bits_of(x) - bits_of(2.0f / 3)) >> 23;
  Floats f = from_bits(bits_of(x) - (exponent << 23)) - 1;
  Floats tail = polynomial(f, -0.49999937f, 0.333332f, -0.2500775f, 0.20011072f, -0.1641703f,
                           0.1399717f, -0.15383598f, 0.14020379f);
  return {fused(f * f, tail, f), to_floats(exponent)};
}

[[gnu::noinline]] inline LogParts log_parts_of_any(Floats x) {
  Mask subnormal = x < std::numeric_limits<float>::min();
  LogParts parts = log_parts_of_normal(choose(subnormal, x * 0x1p23f, x));
  Floats finite = parts.exponent - choose(subnormal, 23, 0);
  return {parts.of_fraction,
          choose(x > 0, choose(x < kInfinity, finite, x), choose(x == 0, -kInfinity, kNan))};
}

STRIDED_INLINE LogParts log_parts(Floats x) {
  if (all(x > std::numeric_limits<float>::min()) && all(x < kInfinity)) [[likely]]
    return log_parts_of_normal(x);
  return log_parts_of_any(x);
}

STRIDED_INLINE Floats logarithm(Floats x) {
  LogParts parts = log_parts(x);
  return fused(parts.exponent, std::numbers::ln2_v<float>, parts.of_fraction);
}

STRIDED_INLINE Floats log_one_plus(Floats x) {
  Floats sum = x + 1;
  Floats lost = (x - (sum - 1)) / sum;  // NaN where the logarithm is infinite
  return logarithm(sum) + choose(lost == lost, lost, 0);
}

// Whether minus_half_turns is accurate. It needs FMA, and three floats hold only so much of pi.
STRIDED_INLINE Mask is_moderate_angle(Floats x) {
  return magnitude(x) < (kIsBaseline ? 0 : 0x1p15f);
}

STRIDED_INLINE Floats minus_half_turns(Floats x, Floats n) {
  return fused(n, 3.430249e-15f, fused(n, 8.742278e-8f, fused(n, -3.1415927f, x)));
}

// sin(r), for r within a quarter turn of 0, negated if the integer in `rounded` is odd.
// The coefficients are nudged so that, for every float, rounding never takes it past 1. They are
// also in metal/functions.h.
STRIDED_INLINE Floats signed_sine(Floats r, Floats rounded) {
  Floats square = r * r;
  Floats tail = polynomial(square, -0.16666657f, 8.333051e-3f, -1.9808905e-4f, 2.603376e-6f);
  return fused(tail * square, r, r) ^ from_bits(bits_of(rounded) << 31);
}

}  // namespace strided::cpu::STRIDED_ISA
