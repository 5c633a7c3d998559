// Stages a tile's loads with CUDA's asynchronous copies, which need no registers. Only CUDA
// compiles this file. Its buffers start on a sector, so a chunk may start before its operand does.

// Copies the first `bytes` of an aligned chunk, and fills the rest with zeros.
template <int kBytes, bool kReadsAhead>
INLINE void start_copy(uchar* to, const uchar* from, uint bytes) {
#define COPY(HOW)                                                                             \
  asm volatile("cp.async." HOW " [%0], [%1], %2, %3;" ::"r"(address), "l"(from), "n"(kBytes), \
               "r"(bytes))
  const uint address = uint(__cvta_generic_to_shared(to));
  if constexpr (kBytes == 16 && kReadsAhead) COPY("cg.shared.global.L2::128B");
  if constexpr (kBytes == 16 && !kReadsAhead) COPY("cg.shared.global");
  if constexpr (kBytes < 16 && kReadsAhead) COPY("ca.shared.global.L2::128B");
  if constexpr (kBytes < 16 && !kReadsAhead) COPY("ca.shared.global");
}

// A chunk brings a run's neighbours along, except past the operand's end, where its buffer may end.
template <int I>
INLINE void load_tile(thread const Buffers& buffers, Storage storage, thread const Tile& tile,
                      uint thread_index) {
  typedef Operand<I> Op;
  constant Copy& copy = storage.copies[Op::kStage];
  constant Run& run = copy.run[side(tile.edges, copy.last_edge)];
  const Box<Op::kCopyRank> runs = box_of<Op::kCopyRank>(copy.runs, tile.edges);
  const uint chunks = uint(run.chunks.value);
  const uint cursors = cursor_count(runs, copy.chunks) * chunks;
  ROLLED for (uint flat = thread_index; flat < cursors; flat += kThreads) {
    uint number = flat;
    const uint into_run =
        take_small_digit(number, chunks, uint(run.chunks.reciprocal)) * Op::kChunk;
    Cursor cursor = first_run<I>(storage, tile, run, runs, number);
    UNROLL for (int i = 0; i < kCopyColumns; ++i) cursor.at[i] += into_run;
    const int past_end = int(into_run) - int(run.bytes);
    ROLLED for (; cursor.along < runs.length[Op::kCopyRank - 1]; next_run(copy.chunks, cursor)) {
      const uint skew = Op::kIsRagged ? uint(cursor.at[kInMemory]) & (Op::kChunk - 1) : 0;
      if (Op::kIsRagged && past_end >= int(skew)) continue;
      const Index offset = cursor.at[kInMemory] - skew;
      const Index bytes = Op::kIsRagged ? min(copy.end - offset, Index(Op::kChunk)) : Op::kChunk;
      start_copy<Op::kChunk, Op::kReadsAhead != 0>(
          at_address(storage.memory, uint(cursor.at[kInTile]) - skew),
          staged_memory<I>(buffers, storage) + offset, uint(bytes));
    }
  }
}

// On return, every thread may read the staged loads.
INLINE void stage_tile(thread const Buffers& buffers, Storage storage, thread const Tile& tile,
                       uint thread_index) {
#define COPY_IN(I) load_tile<I>(buffers, storage, tile, thread_index);
  EACH_STAGED_LOAD(COPY_IN)
  asm volatile("cp.async.wait_all;" ::: "memory");
  threadgroup_barrier(mem_flags::mem_threadgroup);
}
