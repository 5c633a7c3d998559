// The leaves of maps.
#include "cpu/simd/arithmetic.h"
#include "cpu/simd/chunks.h"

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
    for_each_pair(views, args, lines, width,
                  [](const Chunks& first, const Chunks& second) STRIDED_INLINE_LAMBDA {
                    map_bundle<Arithmetic, kArity>([&](auto operand, int i) STRIDED_INLINE_LAMBDA {
                      return (i < kBatchesPerChunk ? first : second).*operand +
                             i % kBatchesPerChunk * kVectorBytes;
                    });
                  });
  } else {
    for_each_chunk(views, args, lines, width, [](const Chunks& at) STRIDED_INLINE_LAMBDA {
      _Pragma("GCC unroll 1") for (int done = 0; done < kBatchesPerChunk; done += kBatches) {
        map_bundle<Arithmetic, kArity>([&](auto operand, int i) STRIDED_INLINE_LAMBDA {
          return at.*operand + (done + i) * kVectorBytes;
        });
      }
    });
  }
}

template <typename Arithmetic, int kArity, typename T>
void map_items(const View* views, const Args& args, int64_t lines, int64_t width) {
  for_each_chunk(views, args, lines, width, [](const Chunks& at) STRIDED_INLINE_LAMBDA {
    if constexpr (requires { Arithmetic::template chunk<T>(at); }) {
      Arithmetic::template chunk<T>(at);
    } else {
      STRIDED_INDEPENDENT
      for (int64_t i = 0; i < kChunkItems; ++i) {
        if constexpr (kArity == 1) {
          store(at.out, i, Arithmetic::apply(load<T>(at.a, i)));
        } else if constexpr (kArity == 2) {
          store(at.out, i, Arithmetic::apply(load<T>(at.a, i), load<T>(at.b, i)));
        } else {
          store(at.out, i,
                Arithmetic::apply(load<uint8_t>(at.a, i), load<T>(at.b, i), load<T>(at.c, i)));
        }
      }
    }
  });
}

template <typename Arithmetic, Op kOp>
StepLeaf find_map_of(Type type) {
  return with_type(type, []<typename T>(T) -> StepLeaf {
    if constexpr (!info(kOp).has(std::is_integral_v<T> ? kIntegers : kFloats)) {
      return nullptr;
    } else if constexpr (HasSimd<Arithmetic, T>) {
      return map_bundles<Arithmetic, info(kOp).arity>;
    } else {
      return map_items<Arithmetic, info(kOp).arity, ops::Operand<Arithmetic, T>>;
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
