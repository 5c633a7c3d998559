// The leaves of maps and casts.
#include "cpu/simd/arithmetic.h"
#include "cpu/simd/chunks.h"
#include "cpu/simd/conversions.h"

namespace strided::cpu::STRIDED_ISA {
namespace {

using In = const std::byte*;

template <typename Arithmetic, typename T>
concept HasSimd = std::is_same_v<T, float> && requires { &Arithmetic::simd; };

template <typename Arithmetic, int kArity, typename T>
void map_block(const View* views, const Args& args, int64_t lines, int64_t width) {
  for_each_chunk(
      views, args, lines, width, [](std::byte* out, In a, In b, In c) STRIDED_INLINE_LAMBDA {
        if constexpr (HasSimd<Arithmetic, T>) {
          for (int64_t i = 0; i < kChunkItems / static_cast<int64_t>(Floats::size); ++i) {
            using Raw = Floats::register_type;
            if constexpr (kArity == 1) {
              store<Raw>(out, i, Arithmetic::simd(load<Raw>(a, i)));
            } else {
              store<Raw>(out, i, Arithmetic::simd(load<Raw>(a, i), load<Raw>(b, i)));
            }
          }
        } else {
          STRIDED_INDEPENDENT
          for (int64_t i = 0; i < kChunkItems; ++i) {
            if constexpr (kArity == 1) {
              store(out, i, Arithmetic::apply(load<T>(a, i)));
            } else if constexpr (kArity == 2) {
              store(out, i, Arithmetic::apply(load<T>(a, i), load<T>(b, i)));
            } else {
              store(out, i, Arithmetic::apply(load<uint8_t>(a, i), load<T>(b, i), load<T>(c, i)));
            }
          }
        }
      });
}

template <typename Arithmetic, Op kOp>
StepLeaf find_map_of(Type type) {
  return with_type(type, []<typename T>(T) -> StepLeaf {
    if constexpr (info(kOp).has(std::is_integral_v<T> ? kIntegers : kFloats)) {
      return map_block<Arithmetic, info(kOp).arity, ops::Operand<Arithmetic, T>>;
    } else {
      return nullptr;
    }
  });
}

StepLeaf find_map(Op op, Type type) {
  switch (op) {
#define STRIDED_CASE(name, ...) \
  case Op::name:                \
    return find_map_of<ops::name, Op::name>(type);
    STRIDED_OPS(STRIDED_CASE)
#undef STRIDED_CASE
  }
  return nullptr;
}

template <typename To, typename From>
void cast_block(const View* views, const Args& args, int64_t lines, int64_t width) {
  for_each_chunk(views, args, lines, width, [](std::byte* out, In a, In, In) STRIDED_INLINE_LAMBDA {
    convert_chunk<To, From>(out, a);
  });
}

StepLeaf find_cast(Type from, Type to) {
  if (from == Type::F16) return cast_block<float, Float16>;
  if (from == Type::BF16) return cast_block<float, BFloat16>;
  if (to == Type::F16) return cast_block<Float16, float>;
  if (to == Type::BF16) return cast_block<BFloat16, float>;
  return with_type(from, [to]<typename From>(From) {
    return with_type(to, []<typename To>(To) -> StepLeaf {
      // Between integers, only the sign of a narrower operand matters.
      if constexpr (!std::is_integral_v<From> || !std::is_integral_v<To>) {
        return cast_block<To, From>;
      } else if constexpr (sizeof(From) < sizeof(To)) {
        return cast_block<std::make_unsigned_t<To>, From>;
      } else {
        return cast_block<std::make_unsigned_t<To>, std::make_unsigned_t<From>>;
      }
    });
  });
}

StepLeaf find_copy(int item_bytes) {
  return with_size(item_bytes, []<typename T>(T) -> StepLeaf { return cast_block<T, T>; });
}

template <typename T>
void splat_block(const View* views, const Args& args, int64_t lines, int64_t width) {
  for_each_chunk(views, args, lines, width, [](std::byte* out, In a, In, In) STRIDED_INLINE_LAMBDA {
    const T item = load<T>(a);
    for (int64_t i = 0; i < kChunkItems; ++i) store(out, i, item);
  });
}

StepLeaf find_splat(int item_bytes) {
  return with_size(item_bytes, []<typename T>(T) -> StepLeaf { return splat_block<T>; });
}

}  // namespace

const StepLeaves kStepLeaves{find_map, find_cast, find_copy, find_splat};

}  // namespace strided::cpu::STRIDED_ISA
