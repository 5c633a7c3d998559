// What the float32 functions of arithmetic.h share.
//
// A lane's bits must not depend on its neighbours, so a shortcut that a whole vector takes gives
// exactly what the long way gives. Polynomials are minimax fits of the error in the final result.
#pragma once

#include <limits>
#include <xsimd/xsimd.hpp>

#include "cpu/simd/access.h"

namespace strided::cpu::STRIDED_ISA {

using Floats = xsimd::batch<float>;
using Ints = xsimd::batch<int32_t>;
using Mask = xsimd::batch_bool<float>;

#if defined(__FMA__) || defined(__aarch64__)
inline constexpr bool kHasFma = true;
#else
inline constexpr bool kHasFma = false;
#endif

inline constexpr float kInfinity = std::numeric_limits<float>::infinity();
// Adding this rounds to an integer, and leaves that integer in the low bits.
inline constexpr float kRounder = 0x1.8p23f;
// Within this of 0, exp is a normal number.
inline constexpr float kExpNormalLimit = 87;

STRIDED_INLINE Ints bits_of(Floats x) { return xsimd::bitwise_cast<int32_t>(x); }
STRIDED_INLINE Floats from_bits(Ints x) { return xsimd::bitwise_cast<float>(x); }
STRIDED_INLINE Floats fused(Floats a, Floats b, Floats c) { return xsimd::fma(a, b, c); }
STRIDED_INLINE Floats choose(Mask mask, Floats a, Floats b) { return xsimd::select(mask, a, b); }
STRIDED_INLINE Floats at_most(Floats x, float limit) { return choose(x > limit, limit, x); }
STRIDED_INLINE Floats at_least(Floats x, float limit) { return choose(x < limit, limit, x); }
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

// Keeps the `good` lanes of `result`, and gives the others to Arithmetic's float64 form.
template <typename Arithmetic, typename... Operands>
[[gnu::noinline]] Floats repair(Mask good, Floats result, Operands... operands) {
  alignas(Floats) float lanes[Floats::size];
  result.store_aligned(lanes);
  const uint64_t keep = good.mask();
  for (size_t i = 0; i < Floats::size; ++i) {
    if (((keep >> i) & 1) != 0) continue;
    lanes[i] = static_cast<float>(Arithmetic::apply(double{operands.get(i)}...));
  }
  return Floats::load_aligned(lanes);
}

template <typename Arithmetic, typename... Operands>
STRIDED_INLINE Floats where_good(Mask good, Floats result, Operands... operands) {
  if (xsimd::all(good)) [[likely]]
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
  const Floats rounded = fused(x, 1.442695f, kRounder);
  const Floats n = rounded - kRounder;
  // The first part of ln 2 is short, so its product is exact even without FMA.
  const Floats r = fused(n, 2.12194440e-4f, fused(n, -0.693359375f, x));
  const Floats tail =
      polynomial(r, 0.49999997f, 0.16666546f, 0.041667435f, 0.008366259f, 0.0013870646f);
  return {fused(r * r, tail, r), rounded};
}

STRIDED_INLINE Floats exp_of_normal(Floats x) {
  const ExpParts parts = exp_parts(x);
  return from_bits(bits_of(parts.fraction + 1) + parts.exponent_bits());
}

inline Floats exp_of_any(Floats x) {
  // Lanes that underflow to 0 are kept out of the arithmetic, where they would be slow.
  const Mask vanishes = x < -104;
  const ExpParts parts = exp_parts(choose(vanishes, 0, at_most(x, 89)));
  // 2^n is out of range at both ends, and its two halves are not.
  const Ints n = bits_of(parts.rounded) - bits_of(kRounder);
  const Ints half = n >> 1;
  const auto power_of_two = [](Ints exponent) { return from_bits((exponent + 127) << 23); };
  return choose(vanishes, 0, (parts.fraction + 1) * power_of_two(half) * power_of_two(n - half));
}

STRIDED_INLINE Floats exponential(Floats x) {
  if (xsimd::all(xsimd::abs(x) < kExpNormalLimit)) [[likely]]
    return exp_of_normal(x);
  return exp_of_any(x);
}

// For x within kExpNormalLimit of 0, or NaN.
STRIDED_INLINE Floats expm1_of_normal(Floats x) {
  const ExpParts parts = exp_parts(x);
  const Floats scale = from_bits(parts.exponent_bits() + bits_of(1));
  return fused(parts.fraction, scale, scale - 1);
}

// exp(x) / 2, which is finite for a little longer than exp(x).
STRIDED_INLINE Floats half_exponential(Floats x) {
  const Floats root = exponential(x * 0.5f);
  return root * 0.5f * root;
}

// Whether minus_half_turns is accurate. It needs FMA, and three floats hold only so much of pi.
STRIDED_INLINE Mask is_moderate_angle(Floats x) { return xsimd::abs(x) < (kHasFma ? 0x1p15f : 0); }

STRIDED_INLINE Floats minus_half_turns(Floats x, Floats n) {
  return fused(n, 3.430249e-15f, fused(n, 8.742278e-8f, fused(n, -3.1415927f, x)));
}

// sin(r), for r within a quarter turn of 0, negated if the integer in `rounded` is odd.
STRIDED_INLINE Floats signed_sine(Floats r, Floats rounded) {
  const Floats square = r * r;
  const Floats tail = polynomial(square, -0.1666666f, 0.0083330665f, -0.0001980944f, 2.6051405e-6f);
  return fused(tail * square, r, r) ^ from_bits(bits_of(rounded) << 31);
}

}  // namespace strided::cpu::STRIDED_ISA
