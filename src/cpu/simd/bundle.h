// Several xsimd batches, used as one. A function such as exp is one long chain of dependent
// instructions, and only side by side do such chains keep a core busy.
//
// Do not declare a local bundle const: GCC 12 then keeps it in memory, at half the speed.
#pragma once

#include <xsimd/xsimd.hpp>

#include "cpu/simd/vector_arithmetic.h"

namespace strided::cpu::STRIDED_ISA {

#if defined(__AVX2__) || defined(__aarch64__)
inline constexpr int kBatches = 4;
#else
inline constexpr int kBatches = 1;  // the baseline is kept quick to compile
#endif

// Returns a Type whose batch i is `expression`.
#define STRIDED_EACH(Type, expression)                                                           \
  Type result;                                                                                   \
  _Pragma("GCC unroll 4") for (int i = 0; i < kBatches; ++i) { result.batches[i] = expression; } \
  return result

template <typename Batch>
struct Bundle {
  Batch batches[kBatches];

  Bundle() = default;
  STRIDED_INLINE Bundle(typename Batch::value_type item) {  // NOLINT(*-explicit-*): as in xsimd
    _Pragma("GCC unroll 4") for (Batch& batch : batches) batch = Batch(item);
  }
};

using Batch = xsimd::batch<float>;
using Floats = Bundle<Batch>;
using Ints = Bundle<xsimd::batch<int32_t>>;
using Mask = Bundle<xsimd::batch_bool<float>>;
inline constexpr int kBundleItems = kBatches * Batch::size;

#define STRIDED_OPERATOR(Result, Operand, symbol)                             \
  STRIDED_INLINE Result operator symbol(const Operand& a, const Operand& b) { \
    STRIDED_EACH(Result, a.batches[i] symbol b.batches[i]);                   \
  }
STRIDED_OPERATOR(Floats, Floats, +)
STRIDED_OPERATOR(Floats, Floats, -)
STRIDED_OPERATOR(Floats, Floats, *)
STRIDED_OPERATOR(Floats, Floats, &)
STRIDED_OPERATOR(Floats, Floats, ^)
STRIDED_OPERATOR(Mask, Floats, <)
STRIDED_OPERATOR(Mask, Floats, >)
STRIDED_OPERATOR(Mask, Floats, ==)
STRIDED_OPERATOR(Ints, Ints, +)
STRIDED_OPERATOR(Ints, Ints, -)
#undef STRIDED_OPERATOR

// clang-format off
STRIDED_INLINE Floats operator-(const Floats& x) { STRIDED_EACH(Floats, -x.batches[i]); }
STRIDED_INLINE Ints operator<<(const Ints& x, int bits) { STRIDED_EACH(Ints, x.batches[i] << bits); }
STRIDED_INLINE Ints operator>>(const Ints& x, int bits) { STRIDED_EACH(Ints, x.batches[i] >> bits); }
STRIDED_INLINE Floats magnitude(const Floats& x) { STRIDED_EACH(Floats, xsimd::abs(x.batches[i])); }
#ifdef __aarch64__
// On arm64 xsimd only refines estimates of these two, which is wrong for infinities and subnormals.
STRIDED_INLINE Floats operator/(const Floats& a, const Floats& b) { STRIDED_EACH(Floats, vdivq_f32(a.batches[i], b.batches[i])); }
STRIDED_INLINE Floats root(const Floats& x) { STRIDED_EACH(Floats, vsqrtq_f32(x.batches[i])); }
#else
STRIDED_INLINE Floats operator/(const Floats& a, const Floats& b) { STRIDED_EACH(Floats, a.batches[i] / b.batches[i]); }
STRIDED_INLINE Floats root(const Floats& x) { STRIDED_EACH(Floats, xsimd::sqrt(x.batches[i])); }
#endif
// clang-format on

STRIDED_INLINE Ints bits_of(const Floats& x) {
  STRIDED_EACH(Ints, xsimd::bitwise_cast<int32_t>(x.batches[i]));
}
STRIDED_INLINE Floats from_bits(const Ints& x) {
  STRIDED_EACH(Floats, xsimd::bitwise_cast<float>(x.batches[i]));
}
STRIDED_INLINE Floats to_floats(const Ints& x) {
  STRIDED_EACH(Floats, xsimd::to_float(x.batches[i]));
}
STRIDED_INLINE Floats fused(const Floats& a, const Floats& b, const Floats& c) {
  STRIDED_EACH(Floats, xsimd::fma(a.batches[i], b.batches[i], c.batches[i]));
}
STRIDED_INLINE Floats choose(const Mask& mask, const Floats& a, const Floats& b) {
  STRIDED_EACH(Floats, xsimd::select(mask.batches[i], a.batches[i], b.batches[i]));
}

// NaN stays NaN.
STRIDED_INLINE Floats at_most(const Floats& x, float limit) {
  STRIDED_EACH(Floats, Batch(ops::smaller(Batch(limit).data, x.batches[i].data)));
}
STRIDED_INLINE Floats at_least(const Floats& x, float limit) {
  STRIDED_EACH(Floats, Batch(ops::larger(Batch(limit).data, x.batches[i].data)));
}

#ifdef __AVX512F__
// x * 2^n, or 0 where it `vanishes`. Those lanes are not computed, which could be slow.
STRIDED_INLINE Floats scaled_or_zero(const Floats& x, const Floats& n, const Mask& vanishes) {
  STRIDED_EACH(Floats,
               _mm512_maskz_scalef_ps(~vanishes.batches[i].data, x.batches[i], n.batches[i]));
}
#endif

STRIDED_INLINE bool all(const Mask& mask) {
  auto joined = mask.batches[0];
  _Pragma("GCC unroll 4") for (int i = 1; i < kBatches; ++i) joined = joined & mask.batches[i];
  return xsimd::all(joined);
}
STRIDED_INLINE bool any(Mask mask) {
#ifdef __aarch64__
  // Else clang compares the lanes' fmaxnm, in which a signalling NaN hides its neighbours.
  for (auto& batch : mask.batches) asm("" : "+w"(batch.data));
#endif
  auto joined = mask.batches[0];
  _Pragma("GCC unroll 4") for (int i = 1; i < kBatches; ++i) joined = joined | mask.batches[i];
  return xsimd::any(joined);
}

// Batch i is at the address at(i).
STRIDED_INLINE Floats load_floats(auto at) {
  STRIDED_EACH(Floats, load<Batch::register_type>(at(i)));
}
STRIDED_INLINE void store_floats(auto at, const Floats& x) {
  _Pragma("GCC unroll 4") for (int i = 0; i < kBatches; ++i) {
    store<Batch::register_type>(at(i), 0, x.batches[i]);
  }
}

template <typename Function>
[[gnu::noinline]] Batch::register_type call_once_compiled(Batch::register_type x,
                                                          Function function) {
  return function(x);
}

// One of xsimd's larger functions, which has enough independent work of its own.
template <typename Function>
STRIDED_INLINE Floats batch_by_batch(const Floats& x, Function function) {
  STRIDED_EACH(Floats, call_once_compiled(x.batches[i], function));
}

#undef STRIDED_EACH

}  // namespace strided::cpu::STRIDED_ISA
