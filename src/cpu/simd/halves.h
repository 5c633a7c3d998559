// Reads and writes float32, float16 and bfloat16 items as vectors of float32.
#pragma once

#include "cpu/simd/widening.h"

namespace strided::cpu::STRIDED_ISA {

using Singles = Vector<float, kVectorBytes>;
using Dwords = Vector<uint32_t, kVectorBytes>;
using Halves = Vector<uint16_t, kVectorBytes / 2>;
inline constexpr int kSinglesPerChunk = kChunkItems * sizeof(float) / kVectorBytes;

// Each format has read(items, i), which gives vector i, and write(items, i, first, second), which
// sets vectors i and i + 1. Narrowing rounds to nearest even.
struct Float32 {
  static constexpr int kItemBytes = 4;
  static STRIDED_INLINE Singles read(const std::byte* items, int i) {
    return load<Singles>(items, i);
  }
  static STRIDED_INLINE void write(std::byte* items, int i, Singles first, Singles second) {
    store(items, i, first);
    store(items, i + 1, second);
  }
};

// Every word is under 2^16.
STRIDED_INLINE void write_words(std::byte* halves, int i, Dwords first, Dwords second) {
#if defined(__AVX2__) && !defined(__AVX512F__)
  store(halves, i / 2,
        _mm256_permute4x64_epi64(_mm256_packus_epi32(__m256i(first), __m256i(second)), 0xd8));
#elif defined(__aarch64__)
  store(halves, i / 2, vuzp1q_u16(uint16x8_t(first), uint16x8_t(second)));
#else
  store(halves, i, __builtin_convertvector(first, Halves));
  store(halves, i + 1, __builtin_convertvector(second, Halves));
#endif
}

struct BFloat16 {
  static constexpr int kItemBytes = 2;

  static STRIDED_INLINE Singles read(const std::byte* items, int i) {
#if defined(__AVX512F__)
    const __m512i picks = _mm512_slli_epi32(
        _mm512_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15), 16);
    return Singles(_mm512_maskz_permutexvar_epi16(0xaaaaaaaa, picks,
                                                  _mm512_castsi256_si512(load<__m256i>(items, i))));
#elif defined(__AVX2__)
    const __m256i picks = _mm256_setr_epi16(-1, 0x100, -1, 0x302, -1, 0x504, -1, 0x706, -1, 0x908,
                                            -1, 0xb0a, -1, 0xd0c, -1, 0xf0e);
    return Singles(
        _mm256_shuffle_epi8(_mm256_broadcastsi128_si256(load<__m128i>(items, i)), picks));
#elif defined(__aarch64__)
    return Singles(vshll_n_u16(load<uint16x4_t>(items, i), 16));
#else
    return Singles(read_widened<uint32_t, uint16_t>(items, i) << 16);
#endif
  }

  // The upper half of each word is the result.
  static STRIDED_INLINE Dwords rounded(Singles x) {
    const auto bits = Dwords(x);
    return x != x ? Dwords{} + 0x7fc00000 : bits + 0x7fff + ((bits >> 16) & 1);
  }

  // Of a product of two items, whose NaN has nothing in its lower half.
  static STRIDED_INLINE Singles round_product(Singles x) {
    const auto bits = Dwords(x);
    return Singles((bits + 0x7fff + ((bits >> 16) & 1)) & 0xffff0000);
  }

  // Each word holds an item of `first`, and above it one of `second`. The lower half of a NaN must
  // be 0, or rounding could carry out of it.
  static STRIDED_INLINE Dwords rounded_pairs(Singles first, Singles second) {
    using Items = Vector<uint16_t, kVectorBytes>;
    const auto pair = [](Dwords low, Dwords high) STRIDED_INLINE_LAMBDA {
#if defined(__AVX512F__)
      return Items(_mm512_mask_blend_epi16(0xaaaaaaaa, __m512i(low), __m512i(high)));
#elif defined(__AVX2__)
      return Items(_mm256_blend_epi16(__m256i(low), __m256i(high), 0xaa));
#else
      return Items((low & 0xffff) | (high & 0xffff0000));
#endif
    };
    const Items kept = pair(Dwords(first) >> 16, Dwords(second));
    const Items dropped = pair(Dwords(first), Dwords(second) << 16) | (kept & 1);
#ifdef __AVX512F__
    return Dwords(dropped > 0x8000 ? kept + 1 : kept);
#else
    return Dwords(kept - Items(Vector<int16_t, kVectorBytes>(dropped ^ 0x8000) > 0));
#endif
  }

  static STRIDED_INLINE void write(std::byte* items, int i, Singles first, Singles second) {
#ifdef __AVX512F__
    const auto evens_then_odds =
        Vector<uint16_t, kVectorBytes>{0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30,
                                       1, 3, 5, 7, 9, 11, 13, 15, 17, 19, 21, 23, 25, 27, 29, 31};
    const Dwords pairs = __builtin_expect(_mm512_cmpunord_ps_mask(first, second), 0) == 0
                             ? rounded_pairs(first, second)
                             : (rounded(first) >> 16) | (rounded(second) & 0xffff0000);
    store(items, i / 2, _mm512_permutexvar_epi16(__m512i(evens_then_odds), __m512i(pairs)));
#else
    write_words(items, i, rounded(first) >> 16, rounded(second) >> 16);
#endif
  }
};

// Even items come in one vector and odd ones in the next, which takes no shuffle. It serves where
// all operands and the result are bfloat16. A NaN is then an operand's or the processor's own, and
// has nothing in its lower half.
struct PairedBFloat16 {
  static constexpr int kItemBytes = 2;

  static STRIDED_INLINE Singles read(const std::byte* items, int i) {
    auto pairs = load<Dwords>(items, i / 2);
#ifdef __AVX2__
    asm("" : "+v"(pairs));  // else GCC loads them twice
#endif
    return Singles(i % 2 == 0 ? pairs << 16 : pairs & 0xffff0000);
  }
  static STRIDED_INLINE Singles round_product(Singles x) { return BFloat16::round_product(x); }
  static STRIDED_INLINE void write(std::byte* items, int i, Singles first, Singles second) {
    store(items, i / 2, BFloat16::rounded_pairs(first, second));
  }
};

struct Float16 {
  static constexpr int kItemBytes = 2;

  static STRIDED_INLINE Singles read(const std::byte* items, int i) {
#if defined(__AVX512F__)
    return _mm512_cvtph_ps(load<__m256i>(items, i));
#elif defined(__F16C__)
    return _mm256_cvtph_ps(load<__m128i>(items, i));
#elif defined(__aarch64__)
    return vcvt_f32_f16(load<float16x4_t>(items, i));
#else
    const Dwords bits = read_widened<uint32_t, uint16_t>(items, i);
    const Dwords magnitude = (bits & 0x7fff) << 13;
    // The product moves the exponent, and normalises subnormals.
    const auto finite = Dwords(Singles(magnitude) * 0x1p112F);
    // The hardware makes a NaN quiet. MLX's own is signalling, which pow(1, nan) would show.
    const Dwords quiet = Dwords(magnitude > 0x0f800000) & 0x00400000;
    return Singles(finite | quiet | (Dwords(magnitude >= 0x0f800000) & 0x7f800000) |
                   ((bits & 0x8000) << 16));
#endif
  }

  static STRIDED_INLINE Halves narrow(Singles x) {
#if defined(__AVX512F__)
    return Halves(_mm512_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT));
#elif defined(__F16C__)
    return Halves(_mm256_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT));
#elif defined(__aarch64__)
    return Halves(vcvt_f16_f32(x));
#else
    const Dwords magnitude = Dwords(x) & 0x7fffffff;
    // Beside 0.5, a float's last place is that of a subnormal half.
    const Dwords subnormal = Dwords(Singles(magnitude) + 0.5F) - 0x3f000000;
    const Dwords normal = (magnitude - 0x38000000 + 0xfff + ((magnitude >> 13) & 1)) >> 13;
    const Dwords special = (Dwords(magnitude > 0x7f800000) & 0x200) | 0x7c00;
    const Dwords finite = magnitude < 0x38800000 ? subnormal : normal;
    const Dwords sign = (Dwords(x) >> 16) & 0x8000;
    return __builtin_convertvector((magnitude >= 0x47800000 ? special : finite) | sign, Halves);
#endif
  }

  static STRIDED_INLINE Singles round_product(Singles x) {
    const Halves items = narrow(x);
    return read(reinterpret_cast<const std::byte*>(&items), 0);
  }

  static STRIDED_INLINE void write(std::byte* items, int i, Singles first, Singles second) {
    store(items, i, narrow(first));
    store(items, i + 1, narrow(second));
  }
};

}  // namespace strided::cpu::STRIDED_ISA
