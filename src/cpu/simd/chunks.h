// The loop that every elementwise leaf shares.
#pragma once

#include "cpu/simd/access.h"

namespace strided::cpu::STRIDED_ISA {

// Calls `work(out, a, b, c)` with the address of each chunk of a block. Operands that it ignores
// cost nothing.
template <typename Work>
STRIDED_INLINE void for_each_chunk(const View* views, const Args& args, int64_t lines,
                                   int64_t width, Work work) {
  View out = views[args.out];
  View a = views[args.in[0]];
  View b = views[args.in[1]];
  View c = views[args.in[2]];
  View ahead = views[args.ahead];
  const int64_t chunks = (width + kChunkItems - 1) / kChunkItems;
  const auto next_line = [chunks](View& view) STRIDED_INLINE_LAMBDA {
    view.data += view.line_bytes - chunks * view.chunk_bytes;
  };
  const auto next_chunk = [](View& view) STRIDED_INLINE_LAMBDA { view.data += view.chunk_bytes; };
  do {
    int64_t left = chunks;
    do {
      prefetch_chunk(ahead.data, ahead.chunk_bytes);
      work(out.data, a.data, b.data, c.data);
      next_chunk(out), next_chunk(a), next_chunk(b), next_chunk(c), next_chunk(ahead);
    } while (--left > 0);
    next_line(out), next_line(a), next_line(b), next_line(c), next_line(ahead);
  } while (--lines > 0);
}

}  // namespace strided::cpu::STRIDED_ISA
