// The leaves that change an item's type or repeat it, and the maps that convert as they go.
#include <limits>

#include "cpu/simd/chunks.h"
#include "cpu/simd/halves.h"
#include "cpu/simd/vector_arithmetic.h"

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
  for_each_chunk(views, args, lines, width, [](std::byte* out, In a, In, In) STRIDED_INLINE_LAMBDA {
    STRIDED_INDEPENDENT
    for (int64_t i = 0; i < kChunkItems; ++i) {
      if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To>) {
        store(out, i, truncate<To>(load<From>(a, i)));
      } else {
        store(out, i, static_cast<To>(load<From>(a, i)));
      }
    }
  });
}

// Between integers, only the sign of a narrower operand matters.
template <typename To, typename From>
StepLeaf cast_leaf() {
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
  for_each_chunk(views, args, lines, width, [](std::byte* out, In a, In, In) STRIDED_INLINE_LAMBDA {
    const T item = load<T>(a);
    for (int64_t i = 0; i < kChunkItems; ++i) store(out, i, item);
  });
}

struct First {
  static STRIDED_INLINE Singles apply(Singles a, Singles) { return a; }
};

template <typename Arithmetic, typename Out, typename A, typename B>
void mixed_block(const View* views, const Args& args, int64_t lines, int64_t width) {
  for_each_chunk(views, args, lines, width,
                 [](std::byte* out, In a, In b, In) STRIDED_INLINE_LAMBDA {
                   _Pragma("GCC unroll 4") for (int i = 0; i < kSinglesPerChunk; i += 2) {
                     Out::write(out, i, Arithmetic::apply(A::read(a, i), B::read(b, i)),
                                Arithmetic::apply(A::read(a, i + 1), B::read(b, i + 1)));
                   }
                 });
}

// Abs or Negative of a half type, which touch only the sign bit.
template <uint16_t kKept, uint16_t kFlipped>
void sign_block(const View* views, const Args& args, int64_t lines, int64_t width) {
  for_each_chunk(views, args, lines, width, [](std::byte* out, In a, In, In) STRIDED_INLINE_LAMBDA {
    using Bits = Vector<uint16_t, kVectorBytes>;
    for (int i = 0; i < kSinglesPerChunk / 2; ++i)
      store(out, i, (load<Bits>(a, i) & kKept) ^ kFlipped);
  });
}

template <typename Arithmetic, typename Half>
StepLeaf find_mixed_of(const MixedTypes& types) {
  const auto with_format = [](Type type, auto visit) {
    return is_half(type) ? visit(Half{}) : visit(Float32{});
  };
  return with_format(types.result, [&]<typename Out>(Out) {
    return with_format(types.operands[0], [&]<typename A>(A) {
      return with_format(types.operands[1], []<typename B>(B) -> StepLeaf {
        return mixed_block<Arithmetic, Out, A, B>;
      });
    });
  });
}

template <typename Half>
StepLeaf find_mixed_for(Op op, const MixedTypes& types) {
  if (op == Op::Add) return find_mixed_of<ops::Add, Half>(types);
  if (op == Op::Subtract) return find_mixed_of<ops::Subtract, Half>(types);
  if (op == Op::Multiply) return find_mixed_of<ops::Multiply, Half>(types);
  return nullptr;
}

}  // namespace

StepLeaf find_mixed_map(Op op, const MixedTypes& types) {
  const auto uses = [&](Type type) {
    return types.result == type || types.operands[0] == type || types.operands[1] == type;
  };
  if (uses(Type::F16) == uses(Type::BF16)) return nullptr;
  if (op == Op::Abs && types.result == types.operands[0]) return sign_block<0x7fff, 0>;
  if (op == Op::Negative && types.result == types.operands[0]) return sign_block<0xffff, 0x8000>;
  if constexpr (kIsBaseline) {
    return nullptr;
  } else {
    return uses(Type::F16) ? find_mixed_for<Float16>(op, types)
                           : find_mixed_for<BFloat16>(op, types);
  }
}

StepLeaf find_cast(Type from, Type to) {
  if (from == Type::F16) return mixed_block<First, Float32, Float16, Float16>;
  if (from == Type::BF16) return mixed_block<First, Float32, BFloat16, BFloat16>;
  if (to == Type::F16) return mixed_block<First, Float16, Float32, Float32>;
  if (to == Type::BF16) return mixed_block<First, BFloat16, Float32, Float32>;
  return with_type(from, [to]<typename From>(From) {
    return with_type(to, []<typename To>(To) { return cast_leaf<To, From>(); });
  });
}

StepLeaf find_copy(int item_bytes) {
  return with_size(item_bytes, []<typename T>(T) -> StepLeaf { return cast_block<T, T>; });
}

StepLeaf find_splat(int item_bytes) {
  return with_size(item_bytes, []<typename T>(T) -> StepLeaf { return splat_block<T>; });
}

}  // namespace strided::cpu::STRIDED_ISA
