// Byte moves within 16-byte lanes. xsimd's own forms cross lanes on AVX2, which costs far more.
#pragma once

#include "cpu/simd/access.h"

#ifdef __x86_64__
#include <immintrin.h>
#else
#include <arm_neon.h>
#endif

namespace strided::cpu::STRIDED_ISA {

// Each struct gives:
//   read(first, second)     lanes from one address each; a single lane ignores the second
//   write(first, second)    the reverse
//   zip<kBytes>(a, b)       interleaves units: the low halves into a, the high halves into b
//   pick(bytes, picks)      as Window describes
#ifdef __x86_64__
#define STRIDED_ZIP(prefix)                                                       \
  template <int kBytes>                                                           \
  static STRIDED_INLINE void zip(Raw& a, Raw& b) {                                \
    const Raw first = a;                                                          \
    if constexpr (kBytes == 1)                                                    \
      a = prefix##unpacklo_epi8(first, b), b = prefix##unpackhi_epi8(first, b);   \
    if constexpr (kBytes == 2)                                                    \
      a = prefix##unpacklo_epi16(first, b), b = prefix##unpackhi_epi16(first, b); \
    if constexpr (kBytes == 4)                                                    \
      a = prefix##unpacklo_epi32(first, b), b = prefix##unpackhi_epi32(first, b); \
    if constexpr (kBytes == 8)                                                    \
      a = prefix##unpacklo_epi64(first, b), b = prefix##unpackhi_epi64(first, b); \
  }
#endif

struct OneLane {
  static constexpr int kLanes = 1;
#ifdef __x86_64__
  using Raw = __m128i;
  STRIDED_ZIP(_mm_)
#else
  using Raw = uint8x16_t;
  template <int kBytes>
  static STRIDED_INLINE void zip(Raw& a, Raw& b) {
    const Raw first = a;
#define STRIDED_ZIP_AS(Items, suffix) \
  a = Raw(vzip1q_##suffix(Items(first), Items(b))), b = Raw(vzip2q_##suffix(Items(first), Items(b)))
    if constexpr (kBytes == 1) STRIDED_ZIP_AS(uint8x16_t, u8);
    if constexpr (kBytes == 2) STRIDED_ZIP_AS(uint16x8_t, u16);
    if constexpr (kBytes == 4) STRIDED_ZIP_AS(uint32x4_t, u32);
    if constexpr (kBytes == 8) STRIDED_ZIP_AS(uint64x2_t, u64);
#undef STRIDED_ZIP_AS
  }
  static STRIDED_INLINE Raw pick(Raw bytes, Raw picks) { return vqtbl1q_u8(bytes, picks); }
#endif
  static STRIDED_INLINE Raw read(const std::byte* first, const std::byte*) {
    return load<Raw>(first);
  }
  static STRIDED_INLINE void write(std::byte* first, std::byte*, Raw bytes) {
    store(first, 0, bytes);
  }
};

#ifdef __AVX2__
struct WidestLanes {
  static constexpr int kLanes = 2;
  using Raw = __m256i;
  STRIDED_ZIP(_mm256_)
  static STRIDED_INLINE Raw pick(Raw bytes, Raw picks) { return _mm256_shuffle_epi8(bytes, picks); }
  static STRIDED_INLINE Raw read(const std::byte* first, const std::byte* second) {
    return _mm256_inserti128_si256(_mm256_castsi128_si256(load<__m128i>(first)),
                                   load<__m128i>(second), 1);
  }
  static STRIDED_INLINE void write(std::byte* first, std::byte* second, Raw bytes) {
    store(first, 0, _mm256_castsi256_si128(bytes));
    store(second, 0, _mm256_extracti128_si256(bytes, 1));
  }
};
#else
using WidestLanes = OneLane;
#endif
#undef STRIDED_ZIP

inline constexpr bool kCanPick = !kIsBaseline;  // SSE2 has no byte shuffle

}  // namespace strided::cpu::STRIDED_ISA
