// The microkernels of gathers and scatters. Unlike the rest, they touch nothing past a line's end.
#include <algorithm>
#include <cstring>

#include "cpu/simd/arithmetic.h"
#include "cpu/simd/chunks.h"
#include "cpu/simd/halves.h"

namespace strided::cpu::STRIDED_ISA {
namespace {

// The processor follows a longer row by itself (benchmarks/indexing.py, Zen 5).
constexpr int64_t kMaxPrefetchedBytes = 4096;

// Where the items of one chunk are in an operand.
template <typename T, typename Offset>
struct Items {
  std::byte* start;
  int64_t stride;
  In offsets;
  bool jump;  // each has its own offset
  int64_t count;

  [[nodiscard]] STRIDED_INLINE std::byte* at(int64_t i) const {
    return start + (i * stride + load<Offset>(offsets, i));
  }

  [[nodiscard]] STRIDED_INLINE bool are_dense() const {
    if (!jump || count < kChunkItems) return !jump && stride == sizeof(T);
    // As along a roll or a pad, away from its edge. Chunks are compared as they would wrap.
    using Bits = std::make_unsigned_t<Offset>;
    const auto step = static_cast<Bits>(sizeof(T) - stride);
    Bits differences = 0;
    for (int i = 0; i < kChunkItems; ++i)
      differences |= load<Bits>(offsets, i) ^ (load<Bits>(offsets, 0) + i * step);
    return differences == 0 && std::abs(stride) <= static_cast<int64_t>(sizeof(T));
  }
};

// Args::in starts with the offsets, and the operand at offset 0. Calls `work(items, cursors,
// chunks)`.
template <typename T, typename Offset>
STRIDED_INLINE void for_each_items(const View* views, const Args& args, int64_t lines,
                                   int64_t width, auto work) {
  const View& offsets = views[args.in[0]];
  const View& operand = views[args.in[1]];
  const int64_t stride = operand.chunk_bytes / kChunkItems;
  const bool jump = offsets.chunk_bytes != 0;
  for (int64_t line = 0; !jump && stride > 0 && line < lines; ++line) {
    const std::byte* row =
        operand.data +
        (line * operand.line_bytes + load<Offset>(offsets.data + line * offsets.line_bytes, 0));
    for (int64_t at = 0; at < std::min(width * stride, kMaxPrefetchedBytes); at += kLineBytes)
      __builtin_prefetch(row + at);
  }
  Cursors cursors(views, args, width);
  for (; lines > 0; --lines, cursors.end_line()) {
    for (int64_t left = width; left > 0; left -= kChunkItems) {
      const Chunks at = cursors.next();
      work(Items<T, Offset>{const_cast<std::byte*>(at.b), stride, at.a, jump,
                            std::min(left, kChunkItems)},
           cursors, at);
    }
  }
}

template <typename T>
STRIDED_INLINE void copy_items(std::byte* to, const std::byte* from, int64_t count) {
  if (count == kChunkItems) {
    std::memcpy(to, from, kChunkItems * sizeof(T));
  } else if (count == kChunkItems / 2) {
    std::memcpy(to, from, kChunkItems / 2 * sizeof(T));
  } else {
    std::memcpy(to, from, count * sizeof(T));
  }
}

template <typename T, typename Offset>
void gather(const View* views, const Args& args, int64_t lines, int64_t width) {
  if (views[args.out].chunk_bytes == 0) width = kChunkItems;  // one chunk of equal items
  for_each_items<T, Offset>(views, args, lines, width,
                            [](const Items<T, Offset>& items, const Cursors& cursors,
                               const Chunks& at) STRIDED_INLINE_LAMBDA {
                              if (items.are_dense()) {
                                copy_items<T>(at.out, items.at(0), items.count);
                              } else {
                                for (int64_t i = 0; i < items.count; ++i)
                                  store(at.out, i, load<T>(items.at(i), 0));
                              }
                              cursors.finish<sizeof(T)>(at);
                            });
}

// Each of these joins `count` new items, at most a chunk, to the old ones.
template <typename T>
struct Assign {
  static STRIDED_INLINE void join(std::byte* old, In fresh, int64_t count) {
    copy_items<T>(old, fresh, count);
  }
};

template <typename T, typename Arithmetic>
struct Join {
  static STRIDED_INLINE void join(std::byte* old, In fresh, int64_t count) {
    STRIDED_INDEPENDENT
    for (int64_t i = 0; i < count; ++i)
      store(old, i, static_cast<T>(Arithmetic::apply(load<T>(old, i), load<T>(fresh, i))));
  }
};

template <typename Format, typename Arithmetic>
struct JoinHalves {
  static constexpr int64_t kPairBytes =
      kVectorBytes;  // of the items that make two vectors of floats

  static STRIDED_INLINE void join_pair(std::byte* old, In fresh) {
    Format::write(old, 0, Arithmetic::apply(Format::read(old, 0), Format::read(fresh, 0)),
                  Arithmetic::apply(Format::read(old, 1), Format::read(fresh, 1)));
  }

  static STRIDED_INLINE void join(std::byte* old, In fresh, int64_t count) {
    int64_t left = count * Format::kItemBytes;
    for (; left >= kPairBytes; left -= kPairBytes, old += kPairBytes, fresh += kPairBytes)
      join_pair(old, fresh);
    if (left == 0) return;
    std::array<std::byte, kPairBytes> a{};
    std::array<std::byte, kPairBytes> b{};
    std::memcpy(a.data(), old, left);
    std::memcpy(b.data(), fresh, left);
    join_pair(a.data(), b.data());
    std::memcpy(old, a.data(), left);
  }
};

// Args::in goes on with the new items, and whether each is stored.
template <typename T, typename Offset, typename How>
void scatter(const View* views, const Args& args, int64_t lines, int64_t width) {
  const bool decides_once = views[args.in[3]].chunk_bytes == 0;
  for_each_items<T, Offset>(views, args, lines, width,
                            [=](const Items<T, Offset>& items, const Cursors&, const Chunks& at)
                                STRIDED_INLINE_LAMBDA {
                                  if (decides_once && items.are_dense()) {
                                    if (load<uint8_t>(at.d, 0) != 0)
                                      How::join(items.at(0), at.c, items.count);
                                    return;
                                  }
                                  for (int64_t i = 0; i < items.count; ++i) {
                                    if (load<uint8_t>(at.d, i) != 0)
                                      How::join(items.at(i), at.c + i * sizeof(T), 1);
                                  }
                                });
}

template <typename T, typename How>
Microkernel scatter_by(Type offset) {
  return offset == Type::I32 ? scatter<T, int32_t, How> : scatter<T, int64_t, How>;
}

template <typename Arithmetic>
Microkernel find_join(Type type, Type offset) {
  if (type == Type::F16) return scatter_by<uint16_t, JoinHalves<Float16, Arithmetic>>(offset);
  if (type == Type::BF16) return scatter_by<uint16_t, JoinHalves<BFloat16, Arithmetic>>(offset);
  return with_type(type, [=]<typename T>(T) {
    using Item = ops::ItemOf<Arithmetic, T>;
    return scatter_by<Item, Join<Item, Arithmetic>>(offset);
  });
}

}  // namespace

Microkernel find_gather(int item_bytes, Type offset) {
  return with_size(item_bytes, [=]<typename T>(T) -> Microkernel {
    return offset == Type::I32 ? gather<T, int32_t> : gather<T, int64_t>;
  });
}

Microkernel find_scatter(Op op, Type type, Type offset) {
  if (op == Op::Add) return find_join<ops::Add>(type, offset);
  if (op == Op::Multiply) return find_join<ops::Multiply>(type, offset);
  if (op == Op::Maximum) return find_join<ops::Maximum>(type, offset);
  if (op == Op::Minimum) return find_join<ops::Minimum>(type, offset);
  return with_size(item_bytes(type),
                   [=]<typename T>(T) { return scatter_by<T, Assign<T>>(offset); });
}

}  // namespace strided::cpu::STRIDED_ISA
