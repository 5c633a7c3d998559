// Reads integers as vectors of wider ones.
#pragma once

#include <type_traits>

#include "cpu/simd/access.h"

#ifdef __x86_64__
#include <immintrin.h>
#endif

namespace strided::cpu::STRIDED_ISA {

// Gives vector i.
template <typename T, typename Narrow>
STRIDED_INLINE Vector<T, kVectorBytes> read_widened(In items, int i) {
  using Wide = Vector<T, kVectorBytes>;
  constexpr int kBytes = kVectorBytes / sizeof(T) * sizeof(Narrow);
#ifdef __AVX2__
  // GCC 12 would convert half a vector at a time, or item by item.
  const auto narrow = [&]() STRIDED_INLINE_LAMBDA {
    if constexpr (kBytes == 32) return load<__m256i>(items, i);
    if constexpr (kBytes == 16) return load<__m128i>(items, i);
    if constexpr (kBytes == 8) return _mm_cvtsi64_si128(load<int64_t>(items, i));
    if constexpr (kBytes == 4) return _mm_cvtsi32_si128(load<int32_t>(items, i));
  }();
#ifdef __AVX512F__
#define STRIDED_CONVERT(kinds) _mm512_cvt##kinds(narrow)
#else
#define STRIDED_CONVERT(kinds) _mm256_cvt##kinds(narrow)
#endif
#define STRIDED_WIDEN(from, to)                                                   \
  if constexpr (8 * sizeof(Narrow) == (from) && 8 * sizeof(T) == (to)) {          \
    return Wide(std::is_signed_v<Narrow> ? STRIDED_CONVERT(epi##from##_epi##to)   \
                                         : STRIDED_CONVERT(epu##from##_epi##to)); \
  }
  STRIDED_WIDEN(8, 16)
  STRIDED_WIDEN(8, 32)
  STRIDED_WIDEN(8, 64)
  STRIDED_WIDEN(16, 32)
  STRIDED_WIDEN(16, 64)
  STRIDED_WIDEN(32, 64)
#undef STRIDED_WIDEN
#undef STRIDED_CONVERT
#else
  return __builtin_convertvector(load<Vector<Narrow, kBytes> >(items, i), Wide);
#endif
}

}  // namespace strided::cpu::STRIDED_ISA
