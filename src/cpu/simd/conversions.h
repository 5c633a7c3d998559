// Changes of type, a chunk at a time.
#pragma once

#include <bit>
#include <limits>
#include <type_traits>

#include "cpu/simd/access.h"

#if defined(__F16C__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

namespace strided::cpu::STRIDED_ISA {

struct Float16 {
  uint16_t bits;
};
struct BFloat16 {
  uint16_t bits;
};

// A float out of range is undefined in C++, so it is replaced first. Narrow integers wrap.
template <typename To, typename From>
STRIDED_INLINE To truncate(From x) {
  if constexpr (std::is_same_v<To, uint64_t>) {
    if (x >= From(0x1p63) && x < From(0x1p64)) return static_cast<To>(x);
  }
  using Wide = std::conditional_t<sizeof(To) < 4 || std::is_same_v<To, int32_t>, int32_t, int64_t>;
  constexpr auto kLowest = static_cast<From>(std::numeric_limits<Wide>::min());
  const From raised = x > kLowest ? x : kLowest;
  return static_cast<To>(static_cast<Wide>(raised < -kLowest ? raised : kLowest));
}

STRIDED_INLINE float widen(BFloat16 x) { return std::bit_cast<float>(uint32_t{x.bits} << 16); }

STRIDED_INLINE uint16_t bfloat16_bits(float x) {
  const auto bits = std::bit_cast<uint32_t>(x);
  const uint32_t rounded = bits + 0x7fff + ((bits >> 16) & 1);
  return (x != x ? 0x7fc00000 : rounded) >> 16;
}

STRIDED_INLINE float widen(Float16 x) {
  const uint32_t magnitude = (x.bits & 0x7fffU) << 13;
  // The product moves the exponent, and normalises subnormals.
  const auto finite = std::bit_cast<uint32_t>(std::bit_cast<float>(magnitude) * 0x1p112f);
  const uint32_t special = magnitude >= 0x0f800000 ? 0x7f800000 : 0;
  return std::bit_cast<float>(finite | special | ((x.bits & 0x8000U) << 16));
}

STRIDED_INLINE uint16_t float16_bits(float x) {
  const auto bits = std::bit_cast<uint32_t>(x);
  const uint32_t magnitude = bits & 0x7fffffff;
  // Beside 0.5, a float's last place is that of a subnormal half.
  const uint32_t subnormal =
      std::bit_cast<uint32_t>(std::bit_cast<float>(magnitude) + 0.5f) - 0x3f000000;
  const uint32_t normal = (magnitude - 0x38000000 + 0xfff + ((magnitude >> 13) & 1)) >> 13;
  const uint32_t special = magnitude > 0x7f800000 ? 0x7e00 : 0x7c00;
  const uint32_t finite = magnitude < 0x38800000 ? subnormal : normal;
  return (magnitude >= 0x47800000 ? special : finite) | ((bits >> 16) & 0x8000);
}

template <typename To, typename From>
STRIDED_INLINE void convert_chunk(std::byte* out, const std::byte* in) {
  STRIDED_INDEPENDENT
  for (int64_t i = 0; i < kChunkItems; ++i) {
    if constexpr (std::is_class_v<From>) {
      store(out, i, widen(From{load<uint16_t>(in, i)}));
    } else if constexpr (std::is_same_v<To, BFloat16>) {
      store(out, i, bfloat16_bits(load<float>(in, i)));
    } else if constexpr (std::is_same_v<To, Float16>) {
      store(out, i, float16_bits(load<float>(in, i)));
    } else if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To>) {
      store(out, i, truncate<To>(load<From>(in, i)));
    } else {
      store(out, i, static_cast<To>(load<From>(in, i)));
    }
  }
}

#if defined(__F16C__)
template <>
STRIDED_INLINE void convert_chunk<float, Float16>(std::byte* out, const std::byte* in) {
  for (int i = 0; i < kChunkItems / 8; ++i) store(out, i, _mm256_cvtph_ps(load<__m128i>(in, i)));
}

template <>
STRIDED_INLINE void convert_chunk<Float16, float>(std::byte* out, const std::byte* in) {
  for (int i = 0; i < kChunkItems / 8; ++i) {
    store(out, i, _mm256_cvtps_ph(load<__m256>(in, i), _MM_FROUND_TO_NEAREST_INT));
  }
}
#elif defined(__aarch64__)
template <>
STRIDED_INLINE void convert_chunk<float, Float16>(std::byte* out, const std::byte* in) {
  for (int i = 0; i < kChunkItems / 4; ++i) store(out, i, vcvt_f32_f16(load<float16x4_t>(in, i)));
}

template <>
STRIDED_INLINE void convert_chunk<Float16, float>(std::byte* out, const std::byte* in) {
  for (int i = 0; i < kChunkItems / 4; ++i) store(out, i, vcvt_f16_f32(load<float32x4_t>(in, i)));
}
#endif

}  // namespace strided::cpu::STRIDED_ISA
