// The microkernels that change an item's type or repeat it.
#include <algorithm>
#include <limits>

#include "cpu/simd/chunks.h"
#include "cpu/simd/widening.h"

namespace strided::cpu::STRIDED_ISA {
namespace {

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

template <typename To, typename From>
void cast_block(const View* views, const Args& args, int64_t lines, int64_t width) {
  for_each_chunk<sizeof(To)>(views, args, lines, width, [](const Chunks& at) STRIDED_INLINE_LAMBDA {
    if constexpr (std::is_integral_v<From> && sizeof(From) < sizeof(To) && !kIsBaseline) {
      // A wider signed integer holds every value.
      using Wide = std::conditional_t<sizeof(To) == 2, int16_t,
                                      std::conditional_t<sizeof(To) == 4, int32_t, int64_t>>;
      if constexpr (!std::is_same_v<To, double>) {
        _Pragma("GCC unroll 8") for (size_t i = 0; i < kChunkItems * sizeof(To) / kVectorBytes;
                                     ++i) {
          store(
              at.out, i,
              __builtin_convertvector(read_widened<Wide, From>(at.a, i), Vector<To, kVectorBytes>));
        }
        return;
      }
    }
    STRIDED_INDEPENDENT
    for (int64_t i = 0; i < kChunkItems; ++i) {
      if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To>) {
        store(at.out, i, truncate<To>(load<From>(at.a, i)));
      } else {
        store(at.out, i, static_cast<To>(load<From>(at.a, i)));
      }
    }
  });
}

// Between integers, only the sign of a narrower operand matters.
template <typename To, typename From>
Microkernel cast_microkernel() {
  if constexpr (!std::is_integral_v<From> || !std::is_integral_v<To>) {
    return cast_block<To, From>;
  } else if constexpr (sizeof(From) < sizeof(To)) {
    return cast_block<std::make_unsigned_t<To>, From>;
  } else {
    return cast_block<std::make_unsigned_t<To>, std::make_unsigned_t<From>>;
  }
}

template <typename T>
void splat_block(const View* views, const Args& args, int64_t lines, int64_t width) {
  for_each_chunk<sizeof(T)>(views, args, lines, width, [](const Chunks& at) STRIDED_INLINE_LAMBDA {
    using Part = Vector<T, std::min<int>(kVectorBytes, kChunkItems * sizeof(T))>;
    const Part items = load<T>(at.a) + Part{};
    for (size_t i = 0; i < kChunkItems * sizeof(T) / sizeof(Part); ++i) store(at.out, i, items);
  });
}

}  // namespace

Microkernel find_cast(Type from, Type to) {
  if (is_half(from) || is_half(to)) return find_half_cast(from, to);
  return with_type(from, [to]<typename From>(From) {
    return with_type(to, []<typename To>(To) { return cast_microkernel<To, From>(); });
  });
}

Microkernel find_copy(int item_bytes) {
  return with_size(item_bytes, []<typename T>(T) -> Microkernel { return cast_block<T, T>; });
}

Microkernel find_splat(int item_bytes) {
  return with_size(item_bytes, []<typename T>(T) -> Microkernel { return splat_block<T>; });
}

}  // namespace strided::cpu::STRIDED_ISA
