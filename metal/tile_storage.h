// A staged operand's part of a tile lies in threadgroup memory as it does in device memory, with
// the space between its runs closed up. Each byte's two addresses are equal modulo kChunk, so both
// sides move in whole aligned chunks, however odd the extents and offsets are.

enum { kInMemory, kInTile };
enum { kSectorBytes = 32 };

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

// What a staged load's offsets count from.
template <int I>
INLINE const device uchar* staged_memory(thread const Buffers& buffers, Storage storage) {
  return buffers.loads[I] - storage.copies[Operand<I>::kStage].begin;
}

template <int kBytes>
INLINE void copy_out(device uchar* to, const threadgroup uchar* from) {
  if (kBytes == 1) *to = *from;
  if (kBytes == 2) *(device ushort*)to = *(const threadgroup ushort*)from;
  if (kBytes == 4) *(device uint*)to = *(const threadgroup uint*)from;
  if (kBytes == 8) *(device uint2*)to = *(const threadgroup uint2*)from;
  if (kBytes == 16) *(device uint4*)to = *(const threadgroup uint4*)from;
}

// A thread takes the same place in every parts-th run along the last axis, so it seldom divides.
struct Cursor {
  Index at[kCopyColumns];  // of the run's lowest byte
  uint along;              // the last axis
};

template <int kRank>
INLINE uint cursor_count(thread const Box<kRank>& runs, constant Dealing& dealing) {
  uint count = uint(dealing.parts);
  UNROLL for (int axis = 0; axis + 1 < kRank; ++axis) count *= runs.length[axis];
  return count;
}

template <int I>
INLINE Cursor first_run(Storage storage, thread const Tile& tile, constant Run& run,
                        thread const Box<Operand<I>::kCopyRank>& runs, uint number) {
  Cursor cursor = {{tile.origin[I] - run.lowest, start_of<I>(storage, tile) - run.lowest}, 0};
  cursor.along = add_place<false>(storage.copies[Operand<I>::kStage].runs, runs, number, cursor.at);
  return cursor;
}

INLINE void next_run(constant Dealing& dealing, thread Cursor& cursor) {
  UNROLL for (int i = 0; i < kCopyColumns; ++i) cursor.at[i] += dealing.step[i];
  cursor.along += uint(dealing.parts);
}

INLINE uint to_next_sector(Index offset) { return (0u - uint(offset)) & (kSectorBytes - 1); }

template <int I, int kBytes>
INLINE void store_from_run(thread const Buffers& buffers, Storage storage,
                           thread const Cursor& cursor, uint into_run) {
  copy_out<kBytes>(buffers.stores[I - kLoads] + Index(cursor.at[kInMemory] + into_run),
                   at_address(storage.memory, uint(cursor.at[kInTile]) + into_run));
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
  const uint length = runs.length[Op::kCopyRank - 1];
  const uint chunks = uint(run.chunks.value);
  const uint bytes = uint(run.bytes);
  const bool has_head = copy.first_edge == 0 || side(tile.edges, copy.first_edge) != 0;
  const bool has_tail = copy.first_edge == 0 || side(tile.edges, copy.last_edge) != 0;
  const uint cursors = cursor_count(runs, copy.chunks) * chunks;
  ROLLED for (uint flat = thread_index; flat < cursors; flat += kThreads) {
    uint number = flat;
    const uint past_head =
        take_small_digit(number, chunks, uint(run.chunks.reciprocal)) * Op::kChunk;
    const uint sector = (past_head & ~uint(kSectorBytes - 1)) + (has_tail ? kSectorBytes - 1 : 0);
    Cursor cursor = first_run<I>(storage, tile, run, runs, number);
    ROLLED for (; cursor.along < length; next_run(copy.chunks, cursor)) {
      const uint head = Op::kIsRagged ? to_next_sector(cursor.at[kInMemory]) : 0;
      if (!Op::kIsRagged || head + sector < bytes)
        store_from_run<I, Op::kChunk>(buffers, storage, cursor, head + past_head);
    }
  }

  enum { kItems = kSectorBytes / Op::kBytes };
  if (!Op::kIsRagged || !(has_head || has_tail)) return;
  const uint end_cursors = cursor_count(runs, copy.ends) * kItems;
  ROLLED for (uint flat = thread_index; flat < end_cursors; flat += kThreads) {
    const uint in_head = flat % kItems * Op::kBytes;
    Cursor cursor = first_run<I>(storage, tile, run, runs, flat / kItems);
    ROLLED for (; cursor.along < length; next_run(copy.ends, cursor)) {
      const uint head = min(to_next_sector(cursor.at[kInMemory]), bytes);
      const uint in_tail = bytes - (bytes - head) % kSectorBytes + in_head;
      if (has_head && in_head < head)
        store_from_run<I, Op::kBytes>(buffers, storage, cursor, in_head);
      if (has_tail && in_tail < bytes)
        store_from_run<I, Op::kBytes>(buffers, storage, cursor, in_tail);
    }
  }
}

// A place in a tile: an offset for each operand, and the part.
enum { kPart = kOperands };
struct Point {
  Index of[kLineColumns];
};

INLINE Point first_place(Storage storage, thread const Tile& tile) {
  Point place = {};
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
                       thread const Point& place, thread Element* elements) {
  UNROLL for (int k = 0; k < kCount; ++k) {
#define READ(I) elements[k].of[I] = read_item<I>(buffers, storage, place.of[I] + k * lines.step[I]);
    EACH_LOAD(READ)
  }
}

template <int kCount>
INLINE void advance(constant Lines& lines, thread Point& place) {
  UNROLL for (int i = 0; i < kOperands; ++i) place.of[i] += kCount * lines.step[i];
  place.of[kPart] += kCount * lines.parts;
}

template <int kCount>
INLINE bool has_steps(constant Lines& lines, uint edges, thread const Point& place) {
  const uint length = uint(lines.length[side(edges, lines.edge)]);
  return int(uint(place.of[kPart])) < int(length - (kCount - 1) * uint(lines.parts));
}
