// Bases of the ops that compilers vectorise badly, or not at all. Where the instruction set allows,
// each has chunk<T>(at), which gives what `apply` gives for a chunk of T.
#pragma once

#include <type_traits>

#include "cpu/simd/chunks.h"

namespace strided::cpu::STRIDED_ISA::ops {

struct HighProducts {
#ifdef __AVX512F__
  // Narrower vectors are no faster than one wide multiply for each item.
  template <typename T>
    requires std::is_same_v<T, uint64_t>
  static STRIDED_INLINE void chunk(const Chunks& at) {
    using Items = Vector<T, kVectorBytes>;
    const auto low_product = [](Items x, Items y) STRIDED_INLINE_LAMBDA {
      return Items(_mm512_mul_epu32(__m512i(x), __m512i(y)));
    };
    for (size_t i = 0; i < kChunkItems * sizeof(T) / kVectorBytes; ++i) {
      const auto a = load<Items>(at.a, i);
      const auto b = load<Items>(at.b, i);
      const Items first = low_product(a >> 32, b) + (low_product(a, b) >> 32);
      const Items second = low_product(a, b >> 32) + (first & 0xffffffff);
      store(at.out, i, low_product(a >> 32, b >> 32) + (first >> 32) + (second >> 32));
    }
  }
#endif
};

template <Op kOp>
struct Comparison {
#ifdef __AVX512F__
  // One bit for each item of vector i.
  template <typename T>
  static STRIDED_INLINE uint32_t compare(const Chunks& at, int i) {
    constexpr int kAt = static_cast<int>(kOp) - static_cast<int>(Op::Equal);
    static_assert(static_cast<int>(Op::GreaterEqual) - static_cast<int>(Op::Equal) == 5);
    constexpr int kOfFloats =
        std::array{_CMP_EQ_OQ, _CMP_NEQ_UQ, _CMP_LT_OQ, _CMP_LE_OQ, _CMP_GT_OQ, _CMP_GE_OQ}[kAt];
    constexpr int kOfIntegers = std::array{_MM_CMPINT_EQ, _MM_CMPINT_NE,  _MM_CMPINT_LT,
                                           _MM_CMPINT_LE, _MM_CMPINT_NLE, _MM_CMPINT_NLT}[kAt];
    const auto a = load<__m512i>(at.a, i);
    const auto b = load<__m512i>(at.b, i);
    if constexpr (std::is_same_v<T, float>)
      return _mm512_cmp_ps_mask(__m512(a), __m512(b), kOfFloats);
    if constexpr (std::is_same_v<T, double>)
      return _mm512_cmp_pd_mask(__m512d(a), __m512d(b), kOfFloats);
    if constexpr (std::is_same_v<T, int32_t>) return _mm512_cmp_epi32_mask(a, b, kOfIntegers);
    if constexpr (std::is_same_v<T, uint32_t>) return _mm512_cmp_epu32_mask(a, b, kOfIntegers);
    if constexpr (std::is_same_v<T, int64_t>) return _mm512_cmp_epi64_mask(a, b, kOfIntegers);
    if constexpr (std::is_same_v<T, uint64_t>) return _mm512_cmp_epu64_mask(a, b, kOfIntegers);
  }

  template <typename T>
    requires(sizeof(T) >= 4)
  static STRIDED_INLINE void chunk(const Chunks& at) {
    const auto sixteen = [&](int i) STRIDED_INLINE_LAMBDA {
      if constexpr (sizeof(T) == 4) return static_cast<__mmask16>(compare<T>(at, i));
      return _mm512_kunpackb(compare<T>(at, 2 * i + 1), compare<T>(at, 2 * i));
    };
    store(at.out, 0, _mm256_maskz_set1_epi8(_mm512_kunpackw(sixteen(1), sixteen(0)), 1));
  }
#endif
};

struct Selection {
#ifdef __AVX512F__
  template <typename T>
    requires(sizeof(T) >= 4)
  static STRIDED_INLINE void chunk(const Chunks& at) {
    constexpr int kItems = kVectorBytes / sizeof(T);
    for (int i = 0; i < kChunkItems / kItems; ++i) {
      const auto b = load<__m512i>(at.b, i);
      const auto c = load<__m512i>(at.c, i);
      if constexpr (sizeof(T) == 4) {
        const auto conditions = load<__m128i>(at.a, i);
        store(at.out, i, _mm512_mask_blend_epi32(_mm_test_epi8_mask(conditions, conditions), c, b));
      } else {
        const auto conditions = _mm_cvtsi64_si128(load<int64_t>(at.a, i));
        store(at.out, i, _mm512_mask_blend_epi64(_mm_test_epi8_mask(conditions, conditions), c, b));
      }
    }
  }
#endif
};

}  // namespace strided::cpu::STRIDED_ISA::ops
