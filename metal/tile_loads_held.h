// Stages a tile's loads through registers. A thread asks for several chunks of every load before it
// stores any, so that they are all on their way at once.

enum { kNowhere = 0x7fffffff };

template <int I>
struct Held {
  uint4 bits[Operand<I>::kHeld];
  uint in_tile[Operand<I>::kHeld];
};

template <int I>
struct Chunks {
  Box<Operand<I>::kCopyRank> runs;
  uint count;
};

struct ChunkPlace {
  Index offset;
  uint in_tile;
  bool is_wanted;
  bool is_whole;  // a chunk brings a run's neighbours along, but a buffer may end with its operand
};

template <int I>
INLINE Chunks<I> chunks_of(Storage storage, thread const Tile& tile) {
  constant Copy& copy = storage.copies[Operand<I>::kStage];
  const Box<Operand<I>::kCopyRank> runs = box_of<Operand<I>::kCopyRank>(copy.runs, tile.edges);
  return {runs, runs.size * uint(copy.run[side(tile.edges, copy.last_edge)].chunks.value)};
}

template <int I>
INLINE ChunkPlace chunk_at(Storage storage, thread const Tile& tile, thread const Chunks<I>& chunks,
                           uint flat) {
  typedef Operand<I> Op;
  constant Copy& copy = storage.copies[Op::kStage];
  constant Run& run = copy.run[side(tile.edges, copy.last_edge)];
  uint number = flat;
  const uint into_run =
      take_small_digit(number, uint(run.chunks.value), uint(run.chunks.reciprocal)) * Op::kChunk;
  const Cursor cursor = first_run<I>(storage, tile, run, chunks.runs, number);
  const uint skew = Op::kIsRagged ? uint(cursor.at[kInMemory]) & (Op::kChunk - 1) : 0;
  const Index offset = cursor.at[kInMemory] + into_run - skew;
  return {offset, uint(cursor.at[kInTile]) + into_run - skew,
          flat < chunks.count && (!Op::kIsRagged || into_run < uint(run.bytes) + skew),
          !Op::kIsRagged || (offset >= copy.begin && copy.end - offset >= Op::kChunk)};
}

template <int I>
INLINE Held<I> fetch_chunks(thread const Buffers& buffers, Storage storage, thread const Tile& tile,
                            thread const Chunks<I>& chunks, uint first, thread bool& has_parts) {
  typedef Operand<I> Op;
  Held<I> held = {};
  UNROLL for (int k = 0; k < Op::kHeld; ++k) {
    const ChunkPlace chunk = chunk_at<I>(storage, tile, chunks, first + k * kThreads);
    const bool loads = chunk.is_wanted && chunk.is_whole;
    has_parts = has_parts || (chunk.is_wanted && !chunk.is_whole);
    held.in_tile[k] = loads ? chunk.in_tile : uint(kNowhere);
    if (!loads) continue;
    const device uchar* from = staged_memory<I>(buffers, storage) + chunk.offset;
    if (Op::kChunk == 4) held.bits[k].x = *(const device uint*)from;
    if (Op::kChunk == 8) {
      const uint2 pair = *(const device uint2*)from;
      held.bits[k] = uint4{pair.x, pair.y, 0, 0};
    }
    if (Op::kChunk == 16) held.bits[k] = *(const device uint4*)from;
  }
  return held;
}

template <int I>
INLINE void place_chunks(Storage storage, thread const Held<I>& held) {
  typedef Operand<I> Op;
  UNROLL for (int k = 0; k < Op::kHeld; ++k) {
    if (held.in_tile[k] == kNowhere) continue;
    threadgroup uchar* to = at_address(storage.memory, held.in_tile[k]);
    const uint4 bits = held.bits[k];
    if (Op::kChunk == 4) *(threadgroup uint*)to = bits.x;
    if (Op::kChunk == 8) *(threadgroup uint2*)to = uint2{bits.x, bits.y};
    if (Op::kChunk == 16) *(threadgroup uint4*)to = bits;
  }
}

// The chunks in which the operand begins or ends.
template <int I>
INLINE void copy_parts(thread const Buffers& buffers, Storage storage, thread const Tile& tile,
                       thread const Chunks<I>& chunks, uint thread_index) {
  constant Copy& copy = storage.copies[Operand<I>::kStage];
  ROLLED for (uint flat = thread_index; flat < chunks.count; flat += kThreads) {
    const ChunkPlace chunk = chunk_at<I>(storage, tile, chunks, flat);
    if (!chunk.is_wanted || chunk.is_whole) continue;
    ROLLED for (uint byte = 0; byte < Operand<I>::kChunk; ++byte) {
      const Index offset = chunk.offset + byte;
      if (offset >= copy.begin && offset < copy.end)
        *at_address(storage.memory, chunk.in_tile + byte) =
            staged_memory<I>(buffers, storage)[offset];
    }
  }
}

// On return, every thread may read the staged loads.
INLINE void stage_tile(thread const Buffers& buffers, Storage storage, thread const Tile& tile,
                       uint thread_index) {
#define COUNT(I) const Chunks<I> chunks##I = chunks_of<I>(storage, tile);
  EACH_STAGED_LOAD(COUNT)
  bool has_parts = false;
  bool has_more = true;
  ROLLED for (uint done = 0; has_more; done += kThreads) {
#define FETCH(I)                                                             \
  const Held<I> held##I = fetch_chunks<I>(buffers, storage, tile, chunks##I, \
                                          done * Operand<I>::kHeld + thread_index, has_parts);
    EACH_STAGED_LOAD(FETCH)
    has_more = false;
#define PLACE(I)                     \
  place_chunks<I>(storage, held##I); \
  has_more = has_more || (done + kThreads) * Operand<I>::kHeld < chunks##I.count;
    EACH_STAGED_LOAD(PLACE)
  }
#define COPY_PARTS(I)                     \
  if (Operand<I>::kIsRagged && has_parts) \
    copy_parts<I>(buffers, storage, tile, chunks##I, thread_index);
  EACH_STAGED_LOAD(COPY_PARTS)
  threadgroup_barrier(mem_flags::mem_threadgroup);
}
