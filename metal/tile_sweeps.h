// What the kernels that work in tiles share. A tile is a box with any number of axes. A threadgroup
// copies each staged load into threadgroup memory in that load's own order, and then computes in
// the stores' order, so that all accesses to device memory run along it.
//
// A sweep visits the tile in one order. A thread's item is the sum of two parts: its own place in a
// patch, found once, and the patch's place, which the planner has listed for each step.
//
// Nothing reaches past an edge: the last tile on an axis, and the last patch in a tile, move back
// over their neighbours, and spare threads and steps repeat others. So loads need no guard. Stores
// have one, so that each item is written once. It is one more offset, whose strides pack the
// coordinates into bit fields; each is biased to carry into `guard_bits` once past the overlap.

template <int kColumns>
struct Sweep {
  Index patch_rank;
  Index patch_items;
  Index steps;  // whole batches
  Divisor extent[kMaxPatchRank];
  Index stride[kMaxPatchRank][kColumns];
  Index step[kMaxSteps][kColumns];
};

struct TileAxis {
  Axis tiles;
  Index overlap[kOperands + 1];  // how far the last tile moves back, for each operand and the guard
};

enum { kInMemory, kInTile, kStageColumns };
// In the final sweep, the column of a staged load holds its offset in the tile.
enum { kGuard = kOperands, kFinalColumns };

struct Stage {
  Sweep<kStageColumns> sweep;
  Index swizzle_shift;
};

struct Arguments {
  Common common;
  Index groups_x;
  Index kept_tiles;
  // These five are for reductions.
  Index reduced_tiles;
  Index tiles_in_share;
  Index kept_items;  // of a tile
  Index kept_guard_bits;
  Index share_step[kOperands];
  Index guard_bits;
  Index guard_bias;
  Index grid_rank;
  TileAxis grid[kMaxGridRank];
  Sweep<kFinalColumns> last;
  Stage stages[kStages + (kStages == 0)];
};

template <int kColumns>
INLINE void place_in_patch(constant Sweep<kColumns>& sweep, Index item, thread Index* offsets) {
  UNROLL for (int i = 0; i < kColumns; ++i) offsets[i] = 0;
  ROLLED for (uint axis = 0; axis < uint(sweep.patch_rank); ++axis) {
    const Index digit = take_digit(item, sweep.extent[axis]);
    UNROLL for (int i = 0; i < kColumns; ++i) offsets[i] += digit * sweep.stride[axis][i];
  }
}

// Spreads a column of the tile over all banks, as padding would, but for rows of any length.
template <int I>
INLINE threadgroup uchar* in_tile(constant Arguments& args, threadgroup uchar* storage,
                                  uint offset) {
  const uint shift = uint(args.stages[Operand<I>::kStage].swizzle_shift);
  const uint banks = Operand<I>::kBytes == 8 ? 0x78 : 0x7c;
  return storage + Operand<I>::kTileStart +
         (Operand<I>::kIsSwizzled ? offset ^ (offset >> shift & banks) : offset);
}

template <int kBytes>
INLINE void write_tile(threadgroup uchar* to, Bits bits) {
  if (kBytes == 1) *to = uchar(bits);
  if (kBytes == 2) *(threadgroup ushort*)to = ushort(bits);
  if (kBytes == 4) *(threadgroup uint*)to = uint(bits);
  if (kBytes == 8) *(threadgroup ulong*)to = bits;
}

template <int kBytes>
INLINE Bits read_tile(const threadgroup uchar* from) {
  if (kBytes == 1) return *from;
  if (kBytes == 2) return *(const threadgroup ushort*)from;
  if (kBytes == 4) return *(const threadgroup uint*)from;
  return Bits(*(const threadgroup ulong*)from);
}

template <int I>
INLINE void stage_load(thread const Buffers& buffers, constant Arguments& args, Index origin,
                       uint thread_index, threadgroup uchar* storage) {
  typedef Operand<I> Op;
  enum {
    kBytes = Op::kStageRun * Op::kBytes,
    kPiece = Op::kBytes == 8 ? 8 : (kBytes < 4 ? kBytes : 4)
  };
  constant Sweep<kStageColumns>& sweep = args.stages[Op::kStage].sweep;
  Index own[kStageColumns];
  place_in_patch(sweep, thread_index * Op::kStageRun, own);
  const device uchar* from = buffers.loads[I] + Index(origin + own[kInMemory]);
  // Unrolled, so that the steps' offsets are operands of the instructions, not loads.
  UNROLL for (int first = 0; first < kMaxSteps; first += kStageBatch) {
    if (first > 0 && uint(first) >= uint(sweep.steps)) break;
    Chunk<kBytes> runs[kStageBatch];
    UNROLL for (int b = 0; b < kStageBatch; ++b) {
      runs[b].load(from + sweep.step[first + b][kInMemory]);
    }
    UNROLL for (int b = 0; b < kStageBatch; ++b) {
      const uint offset = uint(own[kInTile]) + uint(sweep.step[first + b][kInTile]);
      UNROLL for (int i = 0; i < kBytes / kPiece; ++i) {
        write_tile<kPiece>(in_tile<I>(args, storage, offset + i * kPiece), runs[b].get(kPiece, i));
      }
    }
  }
}

// A run may span several short axes, so each of its items has its own place in the patch.
struct Places {
  Index of[kRun][kFinalColumns];
};

template <int I>
INLINE void load_direct(thread const Buffers& buffers, thread const Places& own,
                        constant Index* step, thread Element* run) {
  if (Operand<I>::kWays > 0) {
    Offsets at;
    at.of[I] = own.of[0][I] + step[I];
    load_run<I, kRun, 1>(buffers, at, 0, run);
  } else {
    UNROLL for (int v = 0; v < kRun; ++v) run[v].of[I] =
        load_item<I>(buffers, own.of[v][I] + step[I]);
  }
}

template <int I>
INLINE void load_staged(constant Arguments& args, threadgroup uchar* storage,
                        thread const Places& own, constant Index* step, thread Element* run) {
  UNROLL for (int v = 0; v < kRun; ++v) {
    const uint offset = uint(own.of[v][I]) + uint(step[I]);
    run[v].of[I] = read_tile<Operand<I>::kBytes>(in_tile<I>(args, storage, offset));
  }
}

// The last entry is the guard.
INLINE void find_tile(constant Arguments& args, Index tile, thread Index* origin) {
  UNROLL for (int i = 0; i < kOperands; ++i) origin[i] = args.common.origin[i];
  origin[kGuard] = args.guard_bias;
  ROLLED for (uint axis = 0; axis < uint(args.grid_rank); ++axis) {
    constant Axis& tiles = args.grid[axis].tiles;
    const Index digit = take_digit(tile, tiles.extent);
    UNROLL for (int i = 0; i < kOperands; ++i) origin[i] += digit * tiles.stride[i];
    if (digit + 1 == tiles.extent.value) {
      UNROLL for (int i = 0; i < kFinalColumns; ++i) origin[i] -= args.grid[axis].overlap[i];
    }
  }
}

// Leaves 0 as the origin of each staged load.
INLINE void stage_tile(thread const Buffers& buffers, constant Arguments& args,
                       thread Index* origin, uint thread_index, threadgroup uchar* storage) {
#define STAGE(I)                                                  \
  stage_load<I>(buffers, args, origin[I], thread_index, storage); \
  origin[I] = 0;
  EACH_STAGED_LOAD(STAGE)
}

INLINE void load_step(thread const Buffers& buffers, constant Arguments& args,
                      threadgroup uchar* storage, thread const Places& own, constant Index* step,
                      thread Element* run) {
#define LOAD_DIRECT(I) load_direct<I>(buffers, own, step, run);
  EACH_DIRECT_LOAD(LOAD_DIRECT)
#define LOAD_STAGED(I) load_staged<I>(args, storage, own, step, run);
  EACH_STAGED_LOAD(LOAD_STAGED)
}

INLINE bool passes(Index guard, Index bits) { return (~uint(guard) & uint(bits)) == 0; }
