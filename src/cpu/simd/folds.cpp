// The microkernels of reductions.
#include <algorithm>

#include "cpu/simd/terms.h"
#include "cpu/simd/vector_arithmetic.h"

namespace strided::cpu::STRIDED_ISA {
namespace {

// Terms that a lane folds before it joins its total, which for a float32 sum is a float64; a ragged
// chunk may be one more. With the 5 joins across a chunk and the last rounding, an error stays
// under 16 * 2^-24 of the sum of magnitudes, and a sum of bytes fits in 16 bits.
constexpr int64_t kLinesPerJoin = 16;
template <typename T>
constexpr int64_t kChunksPerJoin = sizeof(T) == 2 ? 7 : 8;

template <typename Arithmetic, typename T, int kBytes>
STRIDED_INLINE T fold_vector(Vector<T, kBytes> items) {
  if constexpr (kBytes == 2 * sizeof(T)) {
    return Arithmetic::apply(T{items[0]}, T{items[1]});
  } else {
    return fold_vector<Arithmetic, T, kBytes / 2>(
        Arithmetic::apply(half_of<0>(items), half_of<1>(items)));
  }
}

// One chunk, in registers.
template <typename Arithmetic, typename T>
struct Held {
  static constexpr int kBytes = std::min<int>(kVectorBytes, kChunkItems * sizeof(T));
  static constexpr int kCount = kChunkItems * sizeof(T) / kBytes;
  using Part = Vector<T, kBytes>;
  Part parts[kCount];

  // Source is T, a narrower integer, or one of terms.h.
  template <typename Source>
  STRIDED_INLINE Held(In chunk, In factor, Source) {
#pragma GCC unroll 16
    for (int i = 0; i < kCount; ++i) {
      if constexpr (std::is_class_v<Source>) {
        parts[i] = Source::read(chunk, factor, i);
      } else if constexpr (std::is_same_v<Source, T>) {
        parts[i] = load<Part>(chunk, i);
      } else {
        parts[i] = read_widened<T, Source>(chunk, i);
      }
    }
  }

  // In this order, the test for NaN of a maximum does not wait for the fold before it.
  STRIDED_INLINE void fold(const Held& other) {
#pragma GCC unroll 16
    for (int i = 0; i < kCount; ++i) parts[i] = Arithmetic::apply(other.parts[i], parts[i]);
  }

  // Puts lanes that were read as pairs in the order of their items.
  STRIDED_INLINE void unpair() {
#pragma GCC unroll 8
    for (int i = 0; i < kCount; i += 2) {
      const Part evens = parts[i];
      parts[i] = zipped<0>(evens, parts[i + 1]);
      parts[i + 1] = zipped<1>(evens, parts[i + 1]);
    }
  }

  // Replaces the lanes that are 0 in `kept`.
  STRIDED_INLINE void mask(const Held& kept, T identity) {
#pragma GCC unroll 16
    for (int i = 0; i < kCount; ++i) parts[i] = kept.parts[i] != 0 ? parts[i] : identity + Part{};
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

  [[nodiscard]] STRIDED_INLINE T total() const {
    return fold_vector<Arithmetic, T, kBytes>(joined());
  }

  // The chunk, folded into one vector of wider items.
  template <typename Total>
  [[nodiscard]] STRIDED_INLINE auto widened() const {
    const Part part = joined();
    return Arithmetic::apply(widen<Total, T>(half_of<0>(part)), widen<Total, T>(half_of<1>(part)));
  }

  template <typename Total>
  STRIDED_INLINE void join_into(std::byte* totals) const {
#pragma GCC unroll 16
    for (int i = 0; i < kCount; ++i) {
      if constexpr (std::is_same_v<Total, T>) {
        store(totals, i, Arithmetic::apply(load<Part>(totals, i), parts[i]));
      } else {
        using Wide = Vector<Total, kBytes>;
        store(totals, 2 * i,
              Arithmetic::apply(load<Wide>(totals, 2 * i), widen<Total, T>(half_of<0>(parts[i]))));
        store(totals, 2 * i + 1,
              Arithmetic::apply(load<Wide>(totals, 2 * i + 1),
                                widen<Total, T>(half_of<1>(parts[i]))));
      }
    }
  }
};

STRIDED_INLINE In chunk_at(const View& view, int64_t line, int64_t chunk) {
  return view.data + line * view.line_bytes + chunk * view.chunk_bytes;
}

template <typename Source>
constexpr int kItemBytes = sizeof(Source);
template <template <typename> typename Term, typename Format>
constexpr int kItemBytes<Term<Format>> = Format::kItemBytes;

template <typename Source>
STRIDED_INLINE void prefetch(const View& view, int64_t line, int64_t chunk) {
  for (int at = 0; at < kChunkItems * kItemBytes<Source>; at += kLineBytes)
    __builtin_prefetch(chunk_at(view, line, chunk) + at);
}

template <typename Arithmetic, typename T, typename Total, typename Source>
void fold_lines(const View* views, const Args& args, int64_t lines, int64_t width) {
  const View out = views[args.out];
  const View in = views[args.in[0]];
  const View factor = views[args.in[2]];
  const View ahead = views[args.in[3]];
  constexpr bool kPairs = !std::is_void_v<Paired<Source>>;
  using Read = std::conditional_t<kPairs, Paired<Source>, Source>;
  for (int64_t first = 0; first < lines; first += kLinesPerJoin) {
    const int64_t last = std::min(lines, first + kLinesPerJoin);
    for (int64_t chunk = 0; chunk * kChunkItems < width; ++chunk) {
      const auto read = [&](int64_t line) STRIDED_INLINE_LAMBDA {
        prefetch<Source>(ahead, line, chunk);
        return Held<Arithmetic, T>(chunk_at(in, line, chunk), chunk_at(factor, line, chunk),
                                   Read{});
      };
      auto lanes = read(first);
      for (int64_t line = first + 1; line < last; ++line) lanes.fold(read(line));
      if constexpr (kPairs) lanes.unpair();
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

template <typename Arithmetic, typename T, typename Total, typename Source>
void fold_columns(const View* views, const Args& args, int64_t lines, int64_t width) {
  const View out = views[args.out];
  const View in = views[args.in[0]];
  const View factor = views[args.in[2]];
  const View ahead = views[args.in[3]];
  const auto identity = static_cast<T>(load<Total>(views[args.in[1]].data));
  // Only a narrow total rounds or overflows, and a float32 one is of a short row. A float64
  // sum has no wider total, and is more accurate in groups.
  constexpr bool kJoinsOnce = std::is_same_v<T, Total> &&
                              !(std::is_same_v<T, double> && std::is_same_v<Arithmetic, ops::Add>);
  const int64_t whole = width / kChunkItems;
  const int64_t rest = width % kChunkItems;
  const auto* kept = reinterpret_cast<const std::byte*>(&kOnesThenZeros<T>[kChunkItems - rest]);
  for (int64_t line = 0; line < lines; ++line) {
    const auto read = [&](int64_t chunk) STRIDED_INLINE_LAMBDA {
      prefetch<Source>(ahead, line, chunk);
      return Held<Arithmetic, T>(chunk_at(in, line, chunk), chunk_at(factor, line, chunk),
                                 Source{});
    };
    int64_t chunk = 0;
    const auto fold_some = [&]() STRIDED_INLINE_LAMBDA {
      const int64_t last = kJoinsOnce ? whole : std::min(whole, chunk + kChunksPerJoin<T>);
      const bool takes_rest = rest != 0 && last == whole;
      auto lanes = read(takes_rest ? whole : chunk++);
      if (takes_rest) lanes.mask(Held<Arithmetic, T>(kept, kept, T{}), identity);
      for (; chunk < last; ++chunk) lanes.fold(read(chunk));
      return lanes;
    };
    auto total = load<Total>(out.data + line * out.line_bytes);
    if constexpr (std::is_same_v<T, float> && std::is_same_v<Total, double>) {
      if (whole > kChunksPerJoin<T>) {
        auto wide = fold_some().template widened<Total>();
        while (chunk < whole) wide = Arithmetic::apply(wide, fold_some().template widened<Total>());
        store(out.data + line * out.line_bytes, 0,
              Arithmetic::apply(total, fold_vector<Arithmetic, Total, kVectorBytes>(wide)));
        continue;
      }
    }
    do {
      total = Arithmetic::apply(total, static_cast<Total>(fold_some().total()));
    } while (chunk < whole);
    store(out.data + line * out.line_bytes, 0, total);
  }
}

template <typename Arithmetic, typename T, typename Total = T, typename Source = T>
Microkernel find_fold_along(FoldAxis axis) {
  return axis == FoldAxis::Lines ? fold_lines<Arithmetic, T, Total, Source>
                                 : fold_columns<Arithmetic, T, Total, Source>;
}

template <typename Half>
Microkernel find_float_sum(Term term, Type total, FoldAxis axis) {
  return with_term<Half>(term, [&]<typename Source>(Source) {
    return total == Type::F64 ? find_fold_along<ops::Add, float, double, Source>(axis)
                              : find_fold_along<ops::Add, float, float, Source>(axis);
  });
}

// Sums that widen or multiply their terms as they read them.
Microkernel find_merged_sum([[maybe_unused]] Term term, [[maybe_unused]] Type total,
                            [[maybe_unused]] FoldAxis axis) {
  if constexpr (!kIsBaseline) {
    const Type operand = term.type;
    if (operand == Type::F16) return find_float_sum<Float16>(term, total, axis);
    if (!is_integer(operand)) return find_float_sum<BFloat16>(term, total, axis);
    if (operand == Type::U8) return find_fold_along<ops::Add, uint16_t, uint32_t, uint8_t>(axis);
    if (operand == Type::I8) return find_fold_along<ops::Add, int16_t, uint32_t, int8_t>(axis);
    if (operand == Type::U16) return find_fold_along<ops::Add, uint32_t, uint32_t, uint16_t>(axis);
    if (operand == Type::I16) return find_fold_along<ops::Add, uint32_t, uint32_t, int16_t>(axis);
  }
  return nullptr;
}

template <typename Arithmetic>
Microkernel find_fold_of(Term term, Type total, FoldAxis axis) {
  const Type operand = term.type;
  constexpr bool kAccumulates = std::is_base_of_v<ops::Signless, Arithmetic>;
  if constexpr (kAccumulates) {
    if (operand == Type::F32 && !term.is_product && total == Type::F64)
      return find_fold_along<Arithmetic, float, double>(axis);
  }
  if (total != operand || term.is_product)
    return std::is_same_v<Arithmetic, ops::Add> ? find_merged_sum(term, total, axis) : nullptr;
  return with_type(operand, [axis]<typename T>(T) -> Microkernel {
    if constexpr (kAccumulates && sizeof(T) < 4) {
      return nullptr;
    } else {
      return find_fold_along<Arithmetic, ops::ItemOf<Arithmetic, T>>(axis);
    }
  });
}

}  // namespace

Microkernel find_fold(Op op, Term term, Type total, FoldAxis axis) {
  if (op == Op::Add) return find_fold_of<ops::Add>(term, total, axis);
  if (op == Op::Multiply) return find_fold_of<ops::Multiply>(term, total, axis);
  if (op == Op::ComplexMultiply) return find_fold_along<ops::ComplexMultiply, uint64_t>(axis);
  if (op == Op::Maximum) return find_fold_of<ops::Maximum>(term, total, axis);
  return find_fold_of<ops::Minimum>(term, total, axis);
}

}  // namespace strided::cpu::STRIDED_ISA
