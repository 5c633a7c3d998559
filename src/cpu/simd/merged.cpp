// The microkernels that run several float32 steps at once: a map, and the casts and products around
// it.
#include "cpu/simd/chunks.h"
#include "cpu/simd/terms.h"
#include "cpu/simd/vector_arithmetic.h"

namespace strided::cpu::STRIDED_ISA {
namespace {

struct First {
  static STRIDED_INLINE Singles apply(Singles a, Singles) { return a; }
};

struct Negated {
  static STRIDED_INLINE Singles apply(Singles a, Singles) { return -a; }
};

template <typename Arithmetic, typename Out, typename A, typename B>
void merged_block(const View* views, const Args& args, int64_t lines, int64_t width) {
  for_each_chunk<Out::kItemBytes>(
      views, args, lines, width, [](const Chunks& at) STRIDED_INLINE_LAMBDA {
        const auto result = [&](int i) STRIDED_INLINE_LAMBDA {
          return Arithmetic::apply(A::read(at.a, at.c, i), B::read(at.b, at.d, i));
        };
        _Pragma("GCC unroll 4") for (int i = 0; i < kSinglesPerChunk; i += 2) {
          Out::write(at.out, i, result(i), result(i + 1));
        }
      });
}

// Abs or Negative of a half type, which touch only the sign bit.
template <uint16_t kKept, uint16_t kFlipped>
void sign_block(const View* views, const Args& args, int64_t lines, int64_t width) {
  for_each_chunk<sizeof(uint16_t)>(views, args, lines, width,
                                   [](const Chunks& at) STRIDED_INLINE_LAMBDA {
                                     using Bits = Vector<uint16_t, kVectorBytes>;
                                     for (int i = 0; i < kSinglesPerChunk / 2; ++i)
                                       store(at.out, i, (load<Bits>(at.a, i) & kKept) ^ kFlipped);
                                   });
}

template <typename Wanted, typename... Terms>
constexpr int kCountOf = (int{std::is_same_v<Wanted, Terms>} + ...);

template <typename Arithmetic, typename Half>
Microkernel find_merged_of(const MergedTypes& types) {
  return with_format<Half>(types.result, [&]<typename Out>(Out) {
    return with_term<Half>(types.terms[0], [&]<typename A>(A) {
      return with_term<Half>(types.terms[1], []<typename B>(B) -> Microkernel {
        // The products of a sum come first, and a product has none.
        constexpr bool kIsNeeded = std::is_same_v<Arithmetic, ops::Subtract> ||
                                   (std::is_same_v<Arithmetic, ops::Add> && kIsProduct<A>) ||
                                   !(kIsProduct<A> || kIsProduct<B>);
        // Rounded products meet other nodes of their own dtype.
        constexpr auto kRounded = kCountOf<RoundedProduct<Half>, A, B>;
        constexpr bool kTypesAgree = kRounded == 0 || (std::is_same_v<Out, Half> &&
                                                       kRounded + kCountOf<Plain<Half>, A, B> == 2);
        using PairedA = Paired<A>;
        using PairedB = Paired<B>;
        if constexpr (!kIsNeeded || !kTypesAgree) {
          return nullptr;
        } else if constexpr (std::is_same_v<Out, BFloat16> && !std::is_void_v<PairedA> &&
                             !std::is_void_v<PairedB>) {
          return merged_block<Arithmetic, PairedBFloat16, PairedA, PairedB>;
        } else {
          return merged_block<Arithmetic, Out, A, B>;
        }
      });
    });
  });
}

template <typename Half>
Microkernel find_merged_for(Op op, const MergedTypes& types) {
  if (op == Op::Add) return find_merged_of<ops::Add, Half>(types);
  if (op == Op::Subtract) return find_merged_of<ops::Subtract, Half>(types);
  if (op == Op::Negative && types.result == Type::F32 && is_half(types.terms[0].type))
    return merged_block<Negated, Float32, Plain<Half>, Plain<Half>>;
  if (op == Op::Multiply || op == Op::Square) return find_merged_of<ops::Multiply, Half>(types);
  return nullptr;
}

template <typename Half>
Microkernel find_cast_of(bool widens) {
  return widens ? merged_block<First, Float32, Plain<Half>, Plain<Half>>
                : merged_block<First, Half, Plain<Float32>, Plain<Float32>>;
}

}  // namespace

Microkernel find_merged_map(Op op, const MergedTypes& types) {
  const auto& [result, terms] = types;
  const auto uses = [&](Type type) {
    return types.result == type || types.terms[0].type == type || types.terms[1].type == type;
  };
  if (uses(Type::F16) && uses(Type::BF16)) return nullptr;
  if (is_half(result) && result == terms[0].type) {
    if (op == Op::Abs) return sign_block<0x7fff, 0>;
    if (op == Op::Negative) return sign_block<0xffff, 0x8000>;
  }
  if constexpr (kIsBaseline) {
    return nullptr;
  } else {
    return uses(Type::F16) ? find_merged_for<Float16>(op, types)
                           : find_merged_for<BFloat16>(op, types);
  }
}

Microkernel find_half_cast(Type from, Type to) {
  return from == Type::F16 || to == Type::F16 ? find_cast_of<Float16>(is_half(from))
                                              : find_cast_of<BFloat16>(is_half(from));
}

}  // namespace strided::cpu::STRIDED_ISA
