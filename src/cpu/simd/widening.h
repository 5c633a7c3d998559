// Makes vectors of integers, or floats, from narrower ones.
#pragma once

#include <type_traits>
#include <utility>

#include "cpu/simd/access.h"

namespace strided::cpu::STRIDED_ISA {

template <int kHalf, typename Items, size_t... kIndices>
STRIDED_INLINE auto pick_half(Items items, std::index_sequence<kIndices...>) {
  return __builtin_shufflevector(items, items, (kHalf * sizeof...(kIndices) + kIndices)...);
}

// It takes no address, which would keep the vector in memory.
template <int kHalf, typename Items>
STRIDED_INLINE auto half_of(Items items) {
  return pick_half<kHalf>(items, std::make_index_sequence<sizeof(Items) / sizeof(items[0]) / 2>{});
}

template <int kHalf, typename Items, size_t... kIndices>
STRIDED_INLINE Items pick_zipped(Items evens, Items odds, std::index_sequence<kIndices...>) {
  constexpr size_t kCount = sizeof...(kIndices);
  return __builtin_shufflevector(evens, odds,
                                 (kIndices % 2 * kCount + (kHalf * kCount + kIndices) / 2)...);
}

// One half of the items of both, taken in turn.
template <int kHalf, typename Items>
STRIDED_INLINE Items zipped(Items evens, Items odds) {
  return pick_zipped<kHalf>(evens, odds,
                            std::make_index_sequence<sizeof(Items) / sizeof(evens[0])>{});
}

// As many items as a vector of T holds.
template <typename T, typename Narrow>
using NarrowItems = Vector<Narrow, kVectorBytes / sizeof(T) * sizeof(Narrow)>;

template <typename T, typename Narrow>
STRIDED_INLINE Vector<T, kVectorBytes> widen(NarrowItems<T, Narrow> items) {
  using Wide = Vector<T, kVectorBytes>;
#ifdef __AVX2__
  // GCC 12 would convert half a vector at a time, or item by item.
  const auto narrow = [&]() STRIDED_INLINE_LAMBDA {
    using Item = std::conditional_t<std::is_same_v<Narrow, float>, float, long long>;
    if constexpr (sizeof(items) >= 16) return Vector<Item, sizeof(items)>(items);
    if constexpr (sizeof(items) == 8) return _mm_cvtsi64_si128(int64_t(items));
    if constexpr (sizeof(items) == 4) return _mm_cvtsi32_si128(int32_t(items));
  }();
#ifdef __AVX512F__
#define STRIDED_CONVERT(kinds) _mm512_cvt##kinds(narrow)
#else
#define STRIDED_CONVERT(kinds) _mm256_cvt##kinds(narrow)
#endif
#define STRIDED_WIDEN(from, to)                                                   \
  if constexpr (std::is_integral_v<Narrow> && 8 * sizeof(Narrow) == (from) &&     \
                8 * sizeof(T) == (to)) {                                          \
    return Wide(std::is_signed_v<Narrow> ? STRIDED_CONVERT(epi##from##_epi##to)   \
                                         : STRIDED_CONVERT(epu##from##_epi##to)); \
  }
  STRIDED_WIDEN(8, 16)
  STRIDED_WIDEN(8, 32)
  STRIDED_WIDEN(8, 64)
  STRIDED_WIDEN(16, 32)
  STRIDED_WIDEN(16, 64)
  STRIDED_WIDEN(32, 64)
  if constexpr (std::is_same_v<Narrow, float>) return STRIDED_CONVERT(ps_pd);
#undef STRIDED_WIDEN
#undef STRIDED_CONVERT
#else
  return __builtin_convertvector(items, Wide);
#endif
}

// Gives vector i.
template <typename T, typename Narrow>
STRIDED_INLINE Vector<T, kVectorBytes> read_widened(In items, int i) {
  return widen<T, Narrow>(load<NarrowItems<T, Narrow>>(items, i));
}

}  // namespace strided::cpu::STRIDED_ISA
