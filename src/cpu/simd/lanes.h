// Byte moves within 16-byte lanes. xsimd's own forms cross lanes on AVX2, which costs far more.
#pragma once

#include "cpu/simd/access.h"

namespace strided::cpu::STRIDED_ISA {

// Each struct gives:
//   join(lane)        the vector whose lane i is lane(i)
//   write(at, bytes)  writes lane i to the address at(i)
//   zip<kBytes>(a, b) interleaves units: the low halves into a, the high halves into b
//   pick(bytes, picks) as Window describes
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
#ifdef __AVX2__
  static STRIDED_INLINE Raw pick(Raw bytes, Raw picks) { return _mm_shuffle_epi8(bytes, picks); }
#endif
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
  static STRIDED_INLINE Raw join(auto lane) { return lane(0); }
  static STRIDED_INLINE void write(auto at, Raw bytes) { store(at(0), 0, bytes); }
};

#ifdef __AVX2__
struct TwoLanes {
  static constexpr int kLanes = 2;
  using Raw = __m256i;
  STRIDED_ZIP(_mm256_)
  static STRIDED_INLINE Raw pick(Raw bytes, Raw picks) { return _mm256_shuffle_epi8(bytes, picks); }
  static STRIDED_INLINE Raw join(auto lane) {
    return _mm256_inserti128_si256(_mm256_castsi128_si256(lane(0)), lane(1), 1);
  }
  static STRIDED_INLINE void write(auto at, Raw bytes) {
    store(at(0), 0, _mm256_castsi256_si128(bytes));
    store(at(1), 0, _mm256_extracti128_si256(bytes, 1));
  }
};
#else
using TwoLanes = OneLane;
#endif

#ifdef __AVX512F__
struct WidestLanes {
  static constexpr int kLanes = 4;
  using Raw = __m512i;
  STRIDED_ZIP(_mm512_)
  static STRIDED_INLINE Raw join(auto lane) {
    const Raw half = _mm512_castsi256_si512(TwoLanes::join(lane));
    return _mm512_inserti32x4(_mm512_inserti32x4(half, lane(2), 2), lane(3), 3);
  }
};
#else
using WidestLanes = TwoLanes;
#endif
#undef STRIDED_ZIP

inline constexpr int kLanesPerLine = kLineBytes / kLaneBytes;

// Which bytes of a vector to read or write. Unless kCanMask, it must be all of them.
using ByteMask = uint64_t;
STRIDED_INLINE ByteMask first_bytes(int64_t count) { return ~ByteMask{0} >> (kLineBytes - count); }

#ifdef __AVX512F__
inline constexpr bool kCanMask = true;

template <typename Raw>
STRIDED_INLINE Raw load_part(In from, ByteMask mask) {
  if constexpr (sizeof(Raw) == 16) return _mm_maskz_loadu_epi8(mask, from);
  if constexpr (sizeof(Raw) == 32) return _mm256_maskz_loadu_epi8(mask, from);
  if constexpr (sizeof(Raw) == 64) return _mm512_maskz_loadu_epi8(mask, from);
}

template <typename Raw>
STRIDED_INLINE void store_part(std::byte* to, Raw bytes, ByteMask mask) {
  if constexpr (sizeof(Raw) == 16) _mm_mask_storeu_epi8(to, mask, bytes);
  if constexpr (sizeof(Raw) == 32) _mm256_mask_storeu_epi8(to, mask, bytes);
  if constexpr (sizeof(Raw) == 64) _mm512_mask_storeu_epi8(to, mask, bytes);
}
#else
inline constexpr bool kCanMask = false;

template <typename Raw>
STRIDED_INLINE Raw load_part(In from, ByteMask) {
  return load<Raw>(from);
}

template <typename Raw>
STRIDED_INLINE void store_part(std::byte* to, Raw bytes, ByteMask) {
  store(to, 0, bytes);
}
#endif

// The vector whose lane i is at the address at(i).
template <typename Lanes>
STRIDED_INLINE typename Lanes::Raw read_lanes(auto at) {
  return Lanes::join([&](int i) STRIDED_INLINE_LAMBDA { return load<OneLane::Raw>(at(i)); });
}

// As read_lanes, at each lane of the lines that start at at(i). No line is visited twice.
template <typename Lanes>
STRIDED_INLINE void read_lines(auto at, auto take) {
#ifdef __AVX512F__
  if constexpr (Lanes::kLanes == kLanesPerLine) {
    const auto halves = [&](int i, __m512i& low, __m512i& high) STRIDED_INLINE_LAMBDA {
      const auto first = load<__m512i>(at(i));
      const auto second = load<__m512i>(at(i + 1));
      low = _mm512_shuffle_i32x4(first, second, 0x44);
      high = _mm512_shuffle_i32x4(first, second, 0xee);
    };
    __m512i a, b, c, d;
    halves(0, a, b);
    halves(2, c, d);
    take(0, _mm512_shuffle_i32x4(a, c, 0x88));
    take(1, _mm512_shuffle_i32x4(a, c, 0xdd));
    take(2, _mm512_shuffle_i32x4(b, d, 0x88));
    take(3, _mm512_shuffle_i32x4(b, d, 0xdd));
    return;
  }
#endif
#pragma GCC unroll 4
  for (int lane = 0; lane < kLanesPerLine; ++lane)
    take(lane,
         read_lanes<Lanes>([&](int i) STRIDED_INLINE_LAMBDA { return at(i) + lane * kLaneBytes; }));
}

}  // namespace strided::cpu::STRIDED_ISA
