// Stores that bypass the cache, and so do not first read the line that they replace.
#pragma once

#include <algorithm>

#include "cpu/simd/lanes.h"

namespace strided::cpu::STRIDED_ISA {

#ifdef __x86_64__
inline constexpr bool kCanStream = true;
#else
inline constexpr bool kCanStream = false;  // ARM cores notice a run of whole lines themselves
#endif

STRIDED_INLINE void stream_line(std::byte* to, const std::byte* from) {
#if defined(__AVX2__)
  for (int i = 0; i < 2; ++i)
    _mm256_stream_si256(reinterpret_cast<__m256i*>(to) + i, load<__m256i>(from, i));
#elif defined(__x86_64__)
  for (int i = 0; i < 4; ++i)
    _mm_stream_si128(reinterpret_cast<__m128i*>(to) + i, load<__m128i>(from, i));
#else
  std::memcpy(to, from, kLineBytes);
#endif
}

inline void write_oldest(PartialLines& partial) {
  const PartialLines::Part& part = partial.ring[partial.begin++ % PartialLines::kCapacity];
  std::memcpy(part.to, part.bytes.data(), part.size);
}

inline void hold(PartialLines& partial, std::byte* to, const std::byte* from, int64_t size) {
  if (partial.end - partial.begin == PartialLines::kCapacity) write_oldest(partial);
  PartialLines::Part& part = partial.ring[partial.end++ % PartialLines::kCapacity];
  part.to = to;
  part.size = size;
  std::memcpy(part.bytes.data(), from, size);
}

// An ordinary store to a line that is not in cache would stall every store behind it.
inline void stream_run(PartialLines& partial, std::byte* to, const std::byte* from, int64_t size) {
  const int64_t head = std::min<int64_t>(size, -reinterpret_cast<uintptr_t>(to) % kLineBytes);
  PartialLines::Part* last = partial.end == partial.begin
                                 ? nullptr
                                 : &partial.ring[(partial.end - 1) % PartialLines::kCapacity];
  if (head != 0 && last != nullptr && last->to + last->size == to) {
    std::memcpy(last->bytes.data() + last->size, from, head);
    last->size += head;
    if (last->size == kLineBytes) {
      stream_line(last->to, last->bytes.data());
      --partial.end;
    }
  } else if (head != 0) {
    if (last != nullptr) __builtin_prefetch(last->to, 1);
    __builtin_prefetch(to, 1);
    hold(partial, to, from, head);
  }
  int64_t done = head;
  for (; done + kLineBytes <= size; done += kLineBytes) stream_line(to + done, from + done);
  if (done < size) hold(partial, to + done, from + done, size - done);
}

inline void finish_stream(PartialLines& partial) {
  while (partial.begin != partial.end) write_oldest(partial);
#ifdef __x86_64__
  _mm_sfence();
#endif
}

}  // namespace strided::cpu::STRIDED_ISA
