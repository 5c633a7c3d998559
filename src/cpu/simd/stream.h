// Streams runs of bytes that need not start or end with a cache line.
#pragma once

#include <algorithm>

#include "cpu/run/prefetcher.h"
#include "cpu/simd/lanes.h"

namespace strided::cpu::STRIDED_ISA {

// Between two reports to the prefetcher.
inline constexpr int64_t kStreamedSliceBytes = 1024;
// Streaming takes as long as this many copies, as the prefetcher counts work.
inline constexpr int64_t kStreamWeight = 4;

inline void write_oldest(Stream& stream) {
  const Stream::Waiting& part = stream.waiting[stream.first_waiting++ % Stream::kMaxWaiting];
  std::memcpy(part.to, part.bytes.data() + part.skipped, part.size);
}

// An ordinary store to a line that is not in cache would stall every store behind it, so a part of
// a line waits for the line to be fetched.
inline void write_later(Stream& stream, std::byte* to, In line, int64_t skipped, int64_t size) {
  if (size == 0) return;
  if (stream.end_waiting - stream.first_waiting == Stream::kMaxWaiting) write_oldest(stream);
  Stream::Waiting& part = stream.waiting[stream.end_waiting++ % Stream::kMaxWaiting];
  __builtin_prefetch(to, 1);
  copy_line(part.bytes.data(), line);
  part.to = to;
  part.skipped = skipped;
  part.size = size;
}

STRIDED_INLINE void give_up(Stream& stream, const Stream::Tail& tail) {
  const auto size = static_cast<int64_t>(reinterpret_cast<uintptr_t>(tail.end) % kLineBytes);
  write_later(stream, tail.end - size, tail.bytes.data(), kLineBytes - size, size);
}

// The tail that a run at `to` is likely to continue: that of the run before, or else that of the
// run with the same number in the tile before.
STRIDED_INLINE Stream::Tail& tail_for(Stream& stream, const std::byte* to) {
  Stream::Tail* next = stream.tails + stream.runs;
  if (stream.runs == Stream::kMaxTails || (stream.runs > 0 && next[-1].end == to)) return next[-1];
  if (++stream.runs > stream.tail_count) {
    stream.tail_count = stream.runs;
    next->end = nullptr;
  }
  return *next;
}

// `size` is at least a line.
STRIDED_INLINE void stream_run(Stream& stream, Prefetcher& prefetcher, std::byte* to, In from,
                               int64_t size) {
  const auto head = static_cast<int64_t>(-reinterpret_cast<uintptr_t>(to) % kLineBytes);
  Stream::Tail& tail = tail_for(stream, to);
  if (tail.end != to) {
    give_up(stream, tail);
    write_later(stream, to, from, 0, head);
  } else if (head != 0) {
    alignas(kLineBytes) std::byte seam[2 * kLineBytes];
    copy_line(seam, tail.bytes.data());
    copy_line(seam + kLineBytes, from);
    stream_bytes<kLineBytes>(to + head - kLineBytes, seam + head);
  }
  for (int64_t done = head; done + kLineBytes <= size;) {
    const int64_t end = std::min(size, done + kStreamedSliceBytes);
    prefetcher.advance((end - done) * kStreamWeight);
    for (; done + kLineBytes <= end; done += kLineBytes)
      stream_bytes<kLineBytes>(to + done, from + done);
  }
  copy_line(tail.bytes.data(), from + size - kLineBytes);
  tail.end = to + size;
}

inline void finish_stream(Stream& stream) {
  for (int i = 0; i < stream.tail_count; ++i) give_up(stream, stream.tails[i]);
  while (stream.first_waiting != stream.end_waiting) write_oldest(stream);
#ifdef __x86_64__
  _mm_sfence();
#endif
}

}  // namespace strided::cpu::STRIDED_ISA
