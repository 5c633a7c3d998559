// The microkernels of maps.
#include "cpu/simd/arithmetic.h"
#include "cpu/simd/chunks.h"
#include "cpu/simd/division.h"

namespace strided::cpu::STRIDED_ISA {
namespace {

template <typename Arithmetic, typename T>
concept HasSimd = std::is_same_v<T, float> && requires { &Arithmetic::simd; };

// Batch i of an operand is at batch_of(operand, i).
template <typename Arithmetic, int kArity>
STRIDED_INLINE void map_bundle(auto batch_of) {
  const auto batches = [&](auto operand) STRIDED_INLINE_LAMBDA {
    return [&, operand](int i) STRIDED_INLINE_LAMBDA { return batch_of(operand, i); };
  };
  if constexpr (kArity == 1) {
    store_floats(batches(&Chunks::out), Arithmetic::simd(load_floats(batches(&Chunks::a))));
  } else {
    store_floats(batches(&Chunks::out), Arithmetic::simd(load_floats(batches(&Chunks::a)),
                                                         load_floats(batches(&Chunks::b))));
  }
}

template <typename Arithmetic, int kArity>
void map_bundles(const View* views, const Args& args, int64_t lines, int64_t width) {
  constexpr int kBatchesPerChunk = kChunkItems / Batch::size;
  if constexpr (kBatches > kBatchesPerChunk) {
    for_each_pair<sizeof(float)>(
        views, args, lines, width,
        [](const Chunks& first, const Chunks& second) STRIDED_INLINE_LAMBDA {
          map_bundle<Arithmetic, kArity>([&](auto operand, int i) STRIDED_INLINE_LAMBDA {
            return (i < kBatchesPerChunk ? first : second).*operand +
                   i % kBatchesPerChunk * kVectorBytes;
          });
        });
  } else {
    for_each_chunk<sizeof(float)>(
        views, args, lines, width, [](const Chunks& at) STRIDED_INLINE_LAMBDA {
          _Pragma("GCC unroll 1") for (int done = 0; done < kBatchesPerChunk; done += kBatches) {
            map_bundle<Arithmetic, kArity>([&](auto operand, int i) STRIDED_INLINE_LAMBDA {
              return at.*operand + (done + i) * kVectorBytes;
            });
          }
        });
  }
}

template <typename Arithmetic, int kArity, typename T>
STRIDED_INLINE auto map_item(const Chunks& at, int64_t i) {
  if constexpr (kArity == 1) {
    return Arithmetic::apply(load<T>(at.a, i));
  } else if constexpr (kArity == 2) {
    return Arithmetic::apply(load<T>(at.a, i), load<T>(at.b, i));
  } else {
    return Arithmetic::apply(load<uint8_t>(at.a, i), load<T>(at.b, i), load<T>(at.c, i));
  }
}

template <typename Arithmetic, int kArity, typename T>
void map_items(const View* views, const Args& args, int64_t lines, int64_t width) {
  using Result = decltype(map_item<Arithmetic, kArity, T>({}, 0));
  for_each_chunk<sizeof(Result)>(views, args, lines, width,
                                 [](const Chunks& at) STRIDED_INLINE_LAMBDA {
                                   if constexpr (requires { Arithmetic::template chunk<T>(at); }) {
                                     Arithmetic::template chunk<T>(at);
                                   } else {
                                     STRIDED_INDEPENDENT
                                     for (int64_t i = 0; i < kChunkItems; ++i)
                                       store(at.out, i, map_item<Arithmetic, kArity, T>(at, i));
                                   }
                                 });
}

void divide_floats(const View* views, const Args& args, int64_t lines, int64_t width) {
#ifdef __AVX512F__
  // A shorter line does not repay its reciprocal.
  if (views[args.in[1]].chunk_bytes == 0 && width > kChunkItems)
    return divide_by_constants(views, args, lines, width);
#endif
  map_items<ops::Divide, 2, float>(views, args, lines, width);
}

template <typename Arithmetic, Op kOp>
Microkernel find_map_of(Type type) {
  return with_type(type, []<typename T>(T) -> Microkernel {
    if constexpr (!info(kOp).has(std::is_integral_v<T> ? kIntegers : kFloats) ||
                  (!is_in_mlx(kOp) && !std::is_same_v<T, uint64_t>)) {
      return nullptr;
    } else if constexpr (kOp == Op::Divide && std::is_same_v<T, float>) {
      return divide_floats;
    } else if constexpr (HasSimd<Arithmetic, T>) {
      return map_bundles<Arithmetic, info(kOp).arity>;
    } else {
      return map_items<Arithmetic, info(kOp).arity, ops::ItemOf<Arithmetic, T>>;
    }
  });
}

}  // namespace

Microkernel find_map(Op op, Type type) {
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
