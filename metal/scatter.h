// Stores at computed offsets. The generated text before this file gives the items' type as
// Scattered, and says how a new item joins an old one: kJoins, kAdds and joined().

// A narrow item is replaced together with the rest of its word. A store is bound at the start of
// one.
template <int kBytes>
INLINE void join_by_exchange(device uchar* buffer, Index offset, Bits update) {
  const uint skipped = uint(offset) % 4;
  const uint shift = 8 * skipped;
  const uint mask = ~0u >> (32 - 8 * min(kBytes, 4)) << shift;
  device uchar* word = buffer + (offset - skipped);
  for (uint seen = atomic_read(word);;) {
    const uint wanted = (seen & ~mask) | uint(joined(seen >> shift, update)) << shift;
    if (wanted == seen || atomic_replace(word, seen, wanted)) return;
  }
}

template <int I>
INLINE void join_item(thread const Buffers& buffers, Index offset, Bits update) {
  device uchar* buffer = buffers.stores[I - kLoads];
  if (!kAdds || !atomic_add(buffer + offset, uint(update), Scattered()))
    join_by_exchange<Operand<I>::kBytes>(buffer, offset, update);
}

template <int I, int kCount, int kPitch>
INLINE void scatter_run(thread const Buffers& buffers, Offsets at, Index step,
                        thread const Element* from) {
  typedef Operand<I> Op;
  if (!Op::kJumpsInRun && !kJoins) {
    at.of[I] += from[0].offset;
    if (from[0].is_stored) write_run<I, kCount, kPitch>(buffers, at, step, from);
    return;
  }
#ifdef DIALECT_ADDS_CHUNKS
  if (kAdds && Op::kWays == 1 && kCount * Op::kBytes == 16) {
    Chunk<16> chunk;
    UNROLL for (int v = 0; v < kCount; ++v) chunk.put(Op::kBytes, v, from[v * kPitch].of[I]);
    device uchar* to = buffers.stores[I - kLoads] + Index(at.of[I] + from[0].offset);
    if (!from[0].is_stored || atomic_add_chunk(to, chunk.word, Scattered())) return;
  }
#endif
  UNROLL for (int v = 0; v < kCount; ++v) {
    thread const Element& element = from[v * kPitch];
    const Index offset = at.of[I] + v * step + element.offset;
    if (element.is_stored && kJoins) join_item<I>(buffers, offset, element.of[I]);
    if (element.is_stored && !kJoins) store_item<I>(buffers, offset, element.of[I]);
  }
}
