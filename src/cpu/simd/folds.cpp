// The leaves of reductions.
#include <algorithm>

#include "cpu/simd/halves.h"
#include "cpu/simd/vector_arithmetic.h"

namespace strided::cpu::STRIDED_ISA {
namespace {

// Terms that a lane folds before it joins its total, which for a float32 sum is a float64; a ragged
// chunk may be one more. With the 5 joins across a chunk and the last rounding, an error stays
// under 16 * 2^-24 of the sum of magnitudes, and a sum of bytes fits in 16 bits.
constexpr int64_t kLinesPerJoin = 16;
template <typename T>
constexpr int64_t kChunksPerJoin = sizeof(T) == 2 ? 7 : 8;

STRIDED_INLINE void prefetch_chunk(In chunk, int64_t chunk_bytes) {
  __builtin_prefetch(chunk);
  __builtin_prefetch(chunk + (chunk_bytes >> 1));
}

// Vector i of integers twice as wide as those in memory.
template <typename T, typename Narrow>
STRIDED_INLINE Vector<T, kVectorBytes> read_doubled(In items, int i) {
  using Wide = Vector<T, kVectorBytes>;
#if defined(__AVX2__) && !defined(__AVX512F__)  // GCC 12 would convert half a vector at a time
  const auto half = load<__m128i>(items, i);
  if constexpr (sizeof(Narrow) == 1) {
    return Wide(std::is_signed_v<Narrow> ? _mm256_cvtepi8_epi16(half) : _mm256_cvtepu8_epi16(half));
  } else {
    return Wide(std::is_signed_v<Narrow> ? _mm256_cvtepi16_epi32(half)
                                         : _mm256_cvtepu16_epi32(half));
  }
#else
  return __builtin_convertvector(load<Vector<Narrow, kVectorBytes / 2>>(items, i), Wide);
#endif
}

// One chunk, in registers.
template <typename Arithmetic, typename T>
struct Lanes {
  static constexpr int kBytes = std::min<int>(kVectorBytes, kChunkItems * sizeof(T));
  static constexpr int kCount = kChunkItems * sizeof(T) / kBytes;
  using Part = Vector<T, kBytes>;
  Part parts[kCount];

  // Source is T, a narrower integer, or a format of halves.h.
  template <typename Source>
  STRIDED_INLINE Lanes(In chunk, Source) {
    for (int i = 0; i < kCount; ++i) {
      if constexpr (std::is_class_v<Source>) {
        parts[i] = Source::read(chunk, i);
      } else if constexpr (std::is_same_v<Source, T>) {
        parts[i] = load<Part>(chunk, i);
      } else {
        parts[i] = read_doubled<T, Source>(chunk, i);
      }
    }
  }

  STRIDED_INLINE void fold(const Lanes& other) {
    for (int i = 0; i < kCount; ++i) parts[i] = Arithmetic::apply(parts[i], other.parts[i]);
  }

  // Replaces the lanes that are 0 in `kept`.
  STRIDED_INLINE void mask(const Lanes& kept, T identity) {
    for (int i = 0; i < kCount; ++i) parts[i] = kept.parts[i] != 0 ? parts[i] : identity + Part{};
  }

  template <int kWidth>
  static STRIDED_INLINE T fold_part(Vector<T, kWidth> part) {
    if constexpr (kWidth == 2 * sizeof(T)) {
      return Arithmetic::apply(T{part[0]}, T{part[1]});
    } else {
      using Half = Vector<T, kWidth / 2>;
      const auto* bytes = reinterpret_cast<const std::byte*>(&part);
      return fold_part<kWidth / 2>(Arithmetic::apply(load<Half>(bytes, 0), load<Half>(bytes, 1)));
    }
  }

  template <int kFirst = 0, int kSize = kCount>
  [[nodiscard]] STRIDED_INLINE Part joined() const {
    if constexpr (kSize == 1) {
      return parts[kFirst];
    } else {
      return Arithmetic::apply(joined<kFirst, kSize / 2>(),
                               joined<kFirst + kSize / 2, kSize / 2>());
    }
  }

  [[nodiscard]] STRIDED_INLINE T total() const { return fold_part<kBytes>(joined()); }

  template <typename Total>
  STRIDED_INLINE void join_into(std::byte* totals) const {
    for (int i = 0; i < kCount; ++i) {
      if constexpr (std::is_same_v<Total, T>) {
        store(totals, i, Arithmetic::apply(load<Part>(totals, i), parts[i]));
      } else {
        using Wide = Vector<Total, kBytes>;
        const auto both = __builtin_convertvector(parts[i], Vector<Total, 2 * kBytes>);
        for (int half = 0; half < 2; ++half) {
          const auto wide = load<Wide>(reinterpret_cast<const std::byte*>(&both), half);
          store(totals, 2 * i + half, Arithmetic::apply(load<Wide>(totals, 2 * i + half), wide));
        }
      }
    }
  }
};

template <typename Arithmetic, typename T, typename Total, typename Source>
void fold_lines(const View* views, const Args& args, int64_t lines, int64_t width) {
  const View out = views[args.out];
  const View in = views[args.in[0]];
  const View ahead = views[args.ahead[0]];
  for (int64_t first = 0; first < lines; first += kLinesPerJoin) {
    const int64_t last = std::min(lines, first + kLinesPerJoin);
    for (int64_t chunk = 0; chunk * kChunkItems < width; ++chunk) {
      const auto read = [&](int64_t line) STRIDED_INLINE_LAMBDA {
        prefetch_chunk(ahead.data + chunk * ahead.chunk_bytes + line * ahead.line_bytes,
                       ahead.chunk_bytes);
        return Lanes<Arithmetic, T>(in.data + chunk * in.chunk_bytes + line * in.line_bytes,
                                    Source{});
      };
      auto lanes = read(first);
      for (int64_t line = first + 1; line < last; ++line) lanes.fold(read(line));
      lanes.template join_into<Total>(out.data + chunk * out.chunk_bytes);
    }
  }
}

// A chunk of ones, then one of zeros.
template <typename T>
constexpr auto kOnesThenZeros = [] {
  std::array<T, 2 * kChunkItems> items{};
  for (int i = 0; i < kChunkItems; ++i) items[i] = 1;
  return items;
}();

// in[1] holds the identity.
template <typename Arithmetic, typename T, typename Total, typename Source>
void fold_columns(const View* views, const Args& args, int64_t lines, int64_t width) {
  const View out = views[args.out];
  const View in = views[args.in[0]];
  const View ahead = views[args.ahead[0]];
  const auto identity = static_cast<T>(load<Total>(views[args.in[1]].data));
  const int64_t whole = width / kChunkItems;
  const int64_t rest = width % kChunkItems;
  const auto* kept = reinterpret_cast<const std::byte*>(&kOnesThenZeros<T>[kChunkItems - rest]);
  for (int64_t line = 0; line < lines; ++line) {
    const auto read = [&](int64_t chunk) STRIDED_INLINE_LAMBDA {
      prefetch_chunk(ahead.data + chunk * ahead.chunk_bytes + line * ahead.line_bytes,
                     ahead.chunk_bytes);
      return Lanes<Arithmetic, T>(in.data + chunk * in.chunk_bytes + line * in.line_bytes,
                                  Source{});
    };
    auto total = load<Total>(out.data + line * out.line_bytes);
    int64_t chunk = 0;
    do {
      const int64_t last = std::min(whole, chunk + kChunksPerJoin<T>);
      const bool takes_rest = rest != 0 && last == whole;
      auto lanes = read(takes_rest ? whole : chunk++);
      if (takes_rest) lanes.mask(Lanes<Arithmetic, T>(kept, T{}), identity);
      for (; chunk < last; ++chunk) lanes.fold(read(chunk));
      total = Arithmetic::apply(total, static_cast<Total>(lanes.total()));
    } while (chunk < whole);
    store(out.data + line * out.line_bytes, 0, total);
  }
}

template <typename Arithmetic, typename T, typename Total = T, typename Source = T>
StepLeaf find_fold_along(FoldAxis axis) {
  return axis == FoldAxis::Lines ? fold_lines<Arithmetic, T, Total, Source>
                                 : fold_columns<Arithmetic, T, Total, Source>;
}

template <typename Half>
StepLeaf find_half_sum(Type total, FoldAxis axis) {
  return total == Type::F64 ? find_fold_along<ops::Add, float, double, Half>(axis)
                            : find_fold_along<ops::Add, float, float, Half>(axis);
}

// Sums that widen their terms as they read them.
StepLeaf find_narrow_sum([[maybe_unused]] Type operand, [[maybe_unused]] Type total,
                         [[maybe_unused]] FoldAxis axis) {
  if constexpr (!kIsBaseline) {
    if (operand == Type::F16) return find_half_sum<Float16>(total, axis);
    if (operand == Type::BF16) return find_half_sum<BFloat16>(total, axis);
    if (operand == Type::U8) return find_fold_along<ops::Add, uint16_t, uint32_t, uint8_t>(axis);
    if (operand == Type::I8) return find_fold_along<ops::Add, int16_t, uint32_t, int8_t>(axis);
    if (operand == Type::U16) return find_fold_along<ops::Add, uint32_t, uint32_t, uint16_t>(axis);
    if (operand == Type::I16) return find_fold_along<ops::Add, uint32_t, uint32_t, int16_t>(axis);
  }
  return nullptr;
}

template <typename Arithmetic>
StepLeaf find_fold_of(Type operand, Type total, FoldAxis axis) {
  constexpr bool kAccumulates = std::is_base_of_v<ops::Signless, Arithmetic>;
  if constexpr (kAccumulates) {
    if (operand == Type::F32 && total == Type::F64)
      return find_fold_along<Arithmetic, float, double>(axis);
  }
  if (total != operand)
    return std::is_same_v<Arithmetic, ops::Add> ? find_narrow_sum(operand, total, axis) : nullptr;
  return with_type(operand, [axis]<typename T>(T) -> StepLeaf {
    if constexpr (kAccumulates && sizeof(T) < 4) {
      return nullptr;
    } else {
      return find_fold_along<Arithmetic, ops::Operand<Arithmetic, T>>(axis);
    }
  });
}

}  // namespace

StepLeaf find_fold(Op op, Type operand, Type total, FoldAxis axis) {
  if (op == Op::Add) return find_fold_of<ops::Add>(operand, total, axis);
  if (op == Op::Multiply) return find_fold_of<ops::Multiply>(operand, total, axis);
  if (op == Op::Maximum) return find_fold_of<ops::Maximum>(operand, total, axis);
  return find_fold_of<ops::Minimum>(operand, total, axis);
}

}  // namespace strided::cpu::STRIDED_ISA
