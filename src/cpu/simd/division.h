// Divides float32 items by one that is constant along each line, without the divider. Narrower
// vectors than AVX-512's divide about as quickly as they would test their dividends.
#pragma once

#ifdef __AVX512F__
#include "cpu/simd/chunks.h"

namespace strided::cpu::STRIDED_ISA {

// Nothing overflows or underflows below, if the divisor is within this factor of 1 and the
// dividend is not extreme. A negative divisor would lose the sign of a zero.
inline constexpr float kMaxInvertedDivisor = 0x1p40F;

// The items that are not 0, and whose exponent is outside the middle half of its range.
STRIDED_INLINE __mmask16 extremes_of(__m512 items) {
  const __m512i bits = _mm512_castps_si512(items);
  return _mm512_mask_testn_epi32_mask(_mm512_test_epi32_mask(bits, _mm512_set1_epi32(0x7fffffff)),
                                      _mm512_add_epi32(bits, _mm512_set1_epi32(0x20000000)),
                                      _mm512_set1_epi32(0x40000000));
}

// Two fused multiply-adds correct the product with the reciprocal to the rounded quotient.
inline void divide_by_constants(const View* views, const Args& args, int64_t lines, int64_t width) {
  Cursors cursors(views, args, width);
  for (; lines > 0; --lines, cursors.end_line()) {
    const auto given = load<float>(cursors.b.chunk);
    const bool inverts = given > 1 / kMaxInvertedDivisor && given < kMaxInvertedDivisor;
    const __m512 divisor = _mm512_set1_ps(given);
    const __m512 reciprocal = _mm512_set1_ps(1 / given);
    const auto corrected = [&](__m512 dividend) STRIDED_INLINE_LAMBDA {
      const __m512 estimate = dividend * reciprocal;
      return _mm512_fnmadd_ps(_mm512_fmsub_ps(estimate, divisor, dividend), reciprocal, estimate);
    };
    for (int64_t left = cursors.chunks; left > 0; --left) {
      const Chunks at = cursors.next();
      const auto first = load<__m512>(at.a, 0);
      const auto second = load<__m512>(at.a, 1);
      if (inverts && _kortestz_mask16_u8(extremes_of(first), extremes_of(second)) != 0) [[likely]] {
        store(at.out, 0, corrected(first));
        store(at.out, 1, corrected(second));
      } else {
        store(at.out, 0, first / divisor);
        store(at.out, 1, second / divisor);
      }
      cursors.finish<sizeof(float)>(at);
    }
  }
}

}  // namespace strided::cpu::STRIDED_ISA
#endif
