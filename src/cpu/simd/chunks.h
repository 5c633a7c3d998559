// The loop that every elementwise leaf shares.
#pragma once

#include "cpu/simd/access.h"

namespace strided::cpu::STRIDED_ISA {

// Calls `work(out, a, b, c)` with the address of each chunk of a block. Operands that it ignores
// cost nothing.
template <typename Work>
STRIDED_INLINE void for_each_chunk(const View* views, const Args& args, int64_t lines,
                                   int64_t width, Work work) {
  const View& out = views[args.out];
  const View& a = views[args.in[0]];
  const View& b = views[args.in[1]];
  const View& c = views[args.in[2]];
  const View& first = views[args.ahead[0]];
  const View& second = views[args.ahead[1]];
  int64_t line = 0;
  do {
    const auto start = [line](const View& view) STRIDED_INLINE_LAMBDA {
      return Walk{view.data + line * view.line_bytes, view.chunk_bytes};
    };
    Walk to = start(out), x = start(a), y = start(b), z = start(c);
    Walk low = start(first), high = start(second);
    high.position += high.stride >> 1;
    int64_t left = width;
    do {
      __builtin_prefetch(low.next());
      __builtin_prefetch(high.next());
      work(to.next(), x.next(), y.next(), z.next());
    } while ((left -= kChunkItems) > 0);
  } while (++line < lines);
}

}  // namespace strided::cpu::STRIDED_ISA
