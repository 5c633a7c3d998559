// The loop that every elementwise microkernel shares.
#pragma once

#include "cpu/simd/access.h"

namespace strided::cpu::STRIDED_ISA {

// One chunk of each of Args.
struct Chunks {
  std::byte* out;
  In a, b, c, d;
  std::byte* streamed;
};

// Goes through a view, chunk by chunk and line by line.
struct Cursor {
  std::byte* chunk;
  int64_t chunk_bytes;
  int64_t to_next_line;  // from the end of this one

  STRIDED_INLINE Cursor(const View& view, int64_t chunks)
      : chunk(view.data),
        chunk_bytes(view.chunk_bytes),
        to_next_line(view.line_bytes - chunks * view.chunk_bytes) {}

  STRIDED_INLINE std::byte* next() {
    std::byte* current = chunk;
    chunk += chunk_bytes;
    return current;
  }
  STRIDED_INLINE void end_line() { chunk += to_next_line; }
};

// Goes through the operands of a step.
struct Cursors {
  int64_t chunks;  // of a line
  Cursor out, a, b, c, d, streamed;

  STRIDED_INLINE Cursors(const View* views, const Args& args, int64_t width)
      : chunks(
            static_cast<int64_t>((static_cast<uint64_t>(width) + kChunkItems - 1) / kChunkItems)),
        out(views[args.out], chunks),
        a(views[args.in[0]], chunks),
        b(views[args.in[1]], chunks),
        c(views[args.in[2]], chunks),
        d(views[args.in[3]], chunks),
        streamed(views[args.streamed], chunks) {}

  STRIDED_INLINE Chunks next() {
    return {out.next(), a.next(), b.next(), c.next(), d.next(), streamed.next()};
  }
  STRIDED_INLINE void end_line() {
    out.end_line(), a.end_line(), b.end_line(), c.end_line(), d.end_line(), streamed.end_line();
  }

  template <int kResultBytes>
  STRIDED_INLINE void finish(const Chunks& at) const {
    if (kCanStream && streamed.chunk_bytes != 0)
      stream_bytes<kChunkItems * kResultBytes>(at.streamed, at.out);
  }
};

// Calls `work(chunks)` for each chunk of a block. Operands that it ignores cost nothing.
template <int kResultBytes, typename Work>
STRIDED_INLINE void for_each_chunk(const View* views, const Args& args, int64_t lines,
                                   int64_t width, Work work) {
  Cursors cursors(views, args, width);
  do {
    int64_t left = cursors.chunks;
    do {
      const Chunks at = cursors.next();
      work(at);
      cursors.finish<kResultBytes>(at);
    } while (--left > 0);
    cursors.end_line();
  } while (--lines > 0);
}

// Calls `work(first, second)` for two chunks at a time. An odd one is both.
template <int kResultBytes, typename Work>
STRIDED_INLINE void for_each_pair(const View* views, const Args& args, int64_t lines, int64_t width,
                                  Work work) {
  Cursors cursors(views, args, width);
  int64_t left_in_line = cursors.chunks;
  const auto next = [&]() STRIDED_INLINE_LAMBDA {
    if (left_in_line-- == 0) {
      cursors.end_line();
      left_in_line = cursors.chunks - 1;
    }
    return cursors.next();
  };
  for (int64_t left = lines * cursors.chunks; left > 0; left -= 2) {
    const Chunks first = next();
    const Chunks second = left > 1 ? next() : first;
    work(first, second);
    cursors.finish<kResultBytes>(first);
    if (left > 1) cursors.finish<kResultBytes>(second);
  }
}

}  // namespace strided::cpu::STRIDED_ISA
