// A staged operand's part of a tile lies in threadgroup memory as it does in device memory, with
// the space between its runs closed up. Each byte's two addresses are equal modulo kChunk, so both
// sides move in whole aligned chunks, however odd the extents and offsets are.

enum { kInMemory, kInTile, kCopyColumns };
enum { kSectorBytes = 32 };

struct Run {
  Index lowest;  // its lowest byte is this far below its first item
  Index bytes;
  Length chunks;  // the most that it takes
};

struct Copy {
  Index start;       // in threadgroup memory: of the chunk that holds the tile's first item
  Index end;         // in device memory: of the operand
  Index first_edge;  // of the axis on which a store's tiles overlap; else 0
  Index last_edge;
  Run run[2];  // in most tiles, and at the last edge
  BoxAxis<kCopyColumns> runs[kMaxCopyRank];
};

struct Storage {
  threadgroup uchar* memory;
  uint address;
  constant Copy* copies;
};

// Where the tile's first item is: in threadgroup memory if the operand is staged.
template <int I>
INLINE Index start_of(Storage storage, thread const Tile& tile) {
  typedef Operand<I> Op;
  if (Op::kStage < 0) return tile.origin[I];
  return storage.address + storage.copies[Op::kStage < 0 ? 0 : int(Op::kStage)].start +
         (tile.origin[I] & (Op::kChunk - 1));
}

template <int kBytes>
INLINE void copy_out(device uchar* to, const threadgroup uchar* from) {
  if (kBytes == 1) *to = *from;
  if (kBytes == 2) *(device ushort*)to = *(const threadgroup ushort*)from;
  if (kBytes == 4) *(device uint*)to = *(const threadgroup uint*)from;
  if (kBytes == 8) *(device uint2*)to = *(const threadgroup uint2*)from;
  if (kBytes == 16) *(device uint4*)to = *(const threadgroup uint4*)from;
}

// The offsets of the lowest byte of a run.
template <int I>
INLINE void find_run(Storage storage, thread const Tile& tile, constant Run& run,
                     thread const Box<Operand<I>::kCopyRank>& runs, uint number, thread Index* at) {
  at[kInMemory] = tile.origin[I] - run.lowest;
  at[kInTile] = start_of<I>(storage, tile) - run.lowest;
  add_place<false>(storage.copies[Operand<I>::kStage].runs, runs, number, at);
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
  ROLLED for (uint flat = thread_index; flat < runs.size * chunks; flat += kThreads) {
    uint number = flat;
    const uint into_run =
        take_small_digit(number, chunks, uint(run.chunks.reciprocal)) * Op::kChunk;
    Index at[kCopyColumns];
    find_run<I>(storage, tile, run, runs, number, at);
    const uint skew = Op::kIsRagged ? uint(at[kInMemory]) & (Op::kChunk - 1) : 0;
    if (Op::kIsRagged && into_run >= skew + uint(run.bytes)) continue;
    const Index offset = at[kInMemory] - skew + into_run;
    const device uchar* from = buffers.loads[I] + offset;
    threadgroup uchar* to = at_address(storage.memory, uint(at[kInTile]) - skew + into_run);
    if (!Op::kIsRagged || copy.end - offset >= Op::kChunk) {
      start_copy<Op::kChunk, Op::kReadsAhead != 0>(to, from);
    } else {
      ROLLED for (uint i = 0; i < uint(copy.end - offset); ++i) to[i] = from[i];
    }
  }
}

INLINE uint to_next_sector(Index offset) { return (0u - uint(offset)) & (kSectorBytes - 1); }

template <int I, int kBytes>
INLINE void store_from_run(thread const Buffers& buffers, Storage storage, thread const Index* at,
                           uint into_run) {
  copy_out<kBytes>(buffers.stores[I - kLoads] + Index(at[kInMemory] + into_run),
                   at_address(storage.memory, uint(at[kInTile]) + into_run));
}

// A write to part of a sector costs more than a whole one. So where tiles overlap, each writes up
// to the start of a sector; and elsewhere one SIMD group writes all of a run's part at once.
template <int I>
INLINE void store_tile(thread const Buffers& buffers, Storage storage, thread const Tile& tile,
                       uint thread_index) {
  typedef Operand<I> Op;
  constant Copy& copy = storage.copies[Op::kStage];
  constant Run& run = copy.run[side(tile.edges, copy.last_edge)];
  const Box<Op::kCopyRank> runs = box_of<Op::kCopyRank>(copy.runs, tile.edges);
  const uint chunks = uint(run.chunks.value);
  const uint bytes = uint(run.bytes);
  const bool has_head = copy.first_edge == 0 || side(tile.edges, copy.first_edge) != 0;
  const bool has_tail = copy.first_edge == 0 || side(tile.edges, copy.last_edge) != 0;
  Index at[kCopyColumns];
  ROLLED for (uint flat = thread_index; flat < runs.size * chunks; flat += kThreads) {
    uint number = flat;
    const uint past_head =
        take_small_digit(number, chunks, uint(run.chunks.reciprocal)) * Op::kChunk;
    find_run<I>(storage, tile, run, runs, number, at);
    const uint head = Op::kIsRagged ? to_next_sector(at[kInMemory]) : 0;
    const uint sector = head + (past_head & ~uint(kSectorBytes - 1));
    if (!Op::kIsRagged || sector + (has_tail ? kSectorBytes - 1 : 0) < bytes) {
      store_from_run<I, Op::kChunk>(buffers, storage, at, head + past_head);
    }
  }

  enum { kItems = kSectorBytes / Op::kBytes };
  if (!Op::kIsRagged || !(has_head || has_tail)) return;
  ROLLED for (uint flat = thread_index; flat < runs.size * kItems; flat += kThreads) {
    find_run<I>(storage, tile, run, runs, flat / kItems, at);
    const uint head = min(to_next_sector(at[kInMemory]), bytes);
    const uint in_head = flat % kItems * Op::kBytes;
    const uint in_tail = bytes - (bytes - head) % kSectorBytes + in_head;
    if (has_head && in_head < head) store_from_run<I, Op::kBytes>(buffers, storage, at, in_head);
    if (has_tail && in_tail < bytes) store_from_run<I, Op::kBytes>(buffers, storage, at, in_tail);
  }
}

// On return, every thread may read the staged loads.
INLINE void stage_tile(thread const Buffers& buffers, Storage storage, thread const Tile& tile,
                       uint thread_index) {
#define COPY_IN(I) load_tile<I>(buffers, storage, tile, thread_index);
  EACH_STAGED_LOAD(COPY_IN)
  finish_copies();
  threadgroup_barrier(mem_flags::mem_threadgroup);
}

// A place in a tile: an offset for each operand, and the part.
struct Place {
  Index of[kLineColumns];
};

INLINE Place first_place(Storage storage, thread const Tile& tile) {
  Place place = {};
#define START(I) place.of[I] = start_of<I>(storage, tile);
  EACH_LOAD(START)
  EACH_STORE(START)
  return place;
}

template <int I>
INLINE Bits read_item(thread const Buffers& buffers, Storage storage, Index offset) {
  if (Operand<I>::kStage < 0) return load_item<I>(buffers, offset);
  const threadgroup uchar* from = at_address(storage.memory, uint(offset));
  if (Operand<I>::kBytes == 1) return *from;
  if (Operand<I>::kBytes == 2) return *(const threadgroup ushort*)from;
  if (Operand<I>::kBytes == 4) return *(const threadgroup uint*)from;
  return Bits(*(const threadgroup ulong*)from);
}

template <int I>
INLINE void write_item(thread const Buffers& buffers, Storage storage, Index offset, Bits bits) {
  if (Operand<I>::kStage < 0) return store_item<I>(buffers, offset, bits);
  threadgroup uchar* to = at_address(storage.memory, uint(offset));
  if (Operand<I>::kBytes == 1) *to = uchar(bits);
  if (Operand<I>::kBytes == 2) *(threadgroup ushort*)to = ushort(bits);
  if (Operand<I>::kBytes == 4) *(threadgroup uint*)to = uint(bits);
  if (Operand<I>::kBytes == 8) *(threadgroup ulong*)to = bits;
}

// Reads the next kCount elements of a line, and leaves `place` where it is.
template <int kCount>
INLINE void read_steps(thread const Buffers& buffers, constant Lines& lines, Storage storage,
                       thread const Place& place, thread Element* elements) {
  UNROLL for (int k = 0; k < kCount; ++k) {
#define READ(I) elements[k].of[I] = read_item<I>(buffers, storage, place.of[I] + k * lines.step[I]);
    EACH_LOAD(READ)
  }
}

template <int kCount>
INLINE void advance(constant Lines& lines, thread Place& place) {
  UNROLL for (int i = 0; i < kOperands; ++i) place.of[i] += kCount * lines.step[i];
  place.of[kPart] += kCount * lines.parts;
}

template <int kCount>
INLINE bool has_steps(constant Lines& lines, uint edges, thread const Place& place) {
  const uint length = uint(lines.length[side(edges, lines.edge)]);
  return int(uint(place.of[kPart])) < int(length - (kCount - 1) * uint(lines.parts));
}
