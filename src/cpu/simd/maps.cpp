// The leaves of maps.
#include "cpu/simd/arithmetic.h"
#include "cpu/simd/chunks.h"

namespace strided::cpu::STRIDED_ISA {
namespace {

template <typename Arithmetic, typename T>
concept HasSimd = std::is_same_v<T, float> && requires { &Arithmetic::simd; };

template <typename Arithmetic, int kArity, typename T>
void map_block(const View* views, const Args& args, int64_t lines, int64_t width) {
  for_each_chunk(
      views, args, lines, width, [](std::byte* out, In a, In b, In c) STRIDED_INLINE_LAMBDA {
        if constexpr (HasSimd<Arithmetic, T>) {
          _Pragma("GCC unroll 1") for (size_t at = 0; at < kChunkItems * sizeof(T);
                                       at += kBundleItems * sizeof(T)) {
            if constexpr (kArity == 1) {
              store_floats(out + at, Arithmetic::simd(load_floats(a + at)));
            } else {
              store_floats(out + at, Arithmetic::simd(load_floats(a + at), load_floats(b + at)));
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

}  // namespace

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

}  // namespace strided::cpu::STRIDED_ISA
