// For operands that disagree on the inner axis. A threadgroup takes one tile: a box with any number
// of axes. It copies each staged load into threadgroup memory in that load's own order, and then
// computes in the stores' order, so that all accesses to device memory run along it.
//
// A sweep visits the tile in one order. A thread's item is the sum of two parts: its own place in a
// patch, found once, and the patch's place, which the planner has listed for each step.
//
// Edges are guarded by one more offset, whose strides pack the coordinates into bit fields. Each
// field is biased so that it carries into a bit of `guard_bits` just when it passes its edge.

template <int kColumns>
struct Sweep {
  Index patch_rank;
  Index patch_items;
  Index steps;  // whole batches; the spare steps fail the guard
  Divisor extent[kMaxPatchRank];
  Index stride[kMaxPatchRank][kColumns];
  Index step[kMaxSteps][kColumns];
};

struct TileAxis {
  Axis tiles;
  Index last_bias;  // what the last tile lacks, in its guard field
};

enum { kInMemory, kInTile, kStageGuard, kStageColumns };
// In the final sweep, the column of a staged load holds its offset in the tile.
enum { kGuard = kOperands, kFinalColumns };

struct Stage {
  Sweep<kStageColumns> sweep;
  Index swizzle_shift;
};

struct Arguments {
  Common common;
  Index guard_bits;
  Index guard_bias;
  Index groups_x;
  Index tiles;
  Index grid_rank;
  TileAxis grid[kMaxGridRank];
  Sweep<kFinalColumns> last;
  Stage stages[kStages + (kStages == 0)];
};

// The last column is the guard.
template <int kColumns>
INLINE void place_in_patch(constant Sweep<kColumns>& sweep, Index item, thread Index* offsets) {
  UNROLL for (int i = 0; i < kColumns; ++i) offsets[i] = 0;
  if (item >= sweep.patch_items) offsets[kColumns - 1] = kOutside;
  for (uint axis = 0; axis < uint(sweep.patch_rank); ++axis) {
    const Index digit = take_digit(item, sweep.extent[axis]);
    UNROLL for (int i = 0; i < kColumns; ++i) offsets[i] += digit * sweep.stride[axis][i];
  }
}

// Spreads a column of the tile over all banks, as padding would, but for rows of any length.
template <int I>
INLINE threadgroup uchar* in_tile(constant Arguments& args, threadgroup uchar* storage, uint offset) {
  const uint shift = uint(args.stages[Operand<I>::kStage].swizzle_shift);
  const uint banks = Operand<I>::kBytes == 8 ? 0x78 : 0x7c;
  return storage + Operand<I>::kTileStart + (offset ^ (offset >> shift & banks));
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
                       uint bias, uint thread_index, threadgroup uchar* storage) {
  typedef Operand<I> Op;
  enum {
    kBytes = Op::kStageRun * Op::kBytes,
    kPiece = Op::kBytes == 8 ? 8 : (kBytes < 4 ? kBytes : 4)
  };
  constant Sweep<kStageColumns>& sweep = args.stages[Op::kStage].sweep;
  Index own[kStageColumns];
  place_in_patch(sweep, thread_index * Op::kStageRun, own);
  const uint guard = uint(own[kStageGuard]) + bias;
  for (uint first = 0; first < uint(sweep.steps); first += kStageBatch) {
    Chunk<kBytes> runs[kStageBatch];
    bool inside[kStageBatch];
    UNROLL for (int b = 0; b < kStageBatch; ++b) {
      constant Index* step = sweep.step[first + b];
      inside[b] = ((guard + uint(step[kStageGuard])) & uint(args.guard_bits)) == 0;
      const Index offset = inside[b] ? origin + own[kInMemory] + step[kInMemory] : origin;
      runs[b].load(buffers.loads[I] + offset);
    }
    UNROLL for (int b = 0; b < kStageBatch; ++b) {
      const uint offset = uint(own[kInTile]) + uint(sweep.step[first + b][kInTile]);
      UNROLL for (int i = 0; i < kBytes / kPiece; ++i) {
        if (inside[b]) {
          write_tile<kPiece>(in_tile<I>(args, storage, offset + i * kPiece), runs[b].get(kPiece, i));
        }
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
                        constant Index* step, Index origin, bool inside, thread Element* run) {
  if (Operand<I>::kWays > 0) {
    Offsets at;
    at.of[I] = inside ? origin + own.of[0][I] + step[I] : origin;
    load_run<I, kRun, 1>(buffers, at, 0, run);
  } else {
    UNROLL for (int v = 0; v < kRun; ++v) {
      run[v].of[I] = load_item<I>(buffers, inside ? origin + own.of[v][I] + step[I] : origin);
    }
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

template <int I>
INLINE void store_direct(thread const Buffers& buffers, thread const Places& own,
                         constant Index* step, Index origin, thread const Element* run) {
  if (Operand<I>::kWays > 0) {
    Offsets at;
    at.of[I] = origin + own.of[0][I] + step[I];
    store_run<I, kRun, 1>(buffers, at, 0, run);
  } else {
    UNROLL for (int v = 0; v < kRun; ++v) {
      store_item<I>(buffers, origin + own.of[v][I] + step[I], run[v].of[I]);
    }
  }
}

INLINE void run_kernel(thread const Buffers& buffers, constant Arguments& args, uint3 group,
                       uint3 place, threadgroup uchar* storage) {
  Index tile = Index(group.y) * args.groups_x + group.x;
  if (tile >= args.tiles) return;
  Offsets origin;
  UNROLL for (int i = 0; i < kOperands; ++i) origin.of[i] = args.common.origin[i];
  uint bias = uint(args.guard_bias);
  for (uint axis = 0; axis < uint(args.grid_rank); ++axis) {
    constant Axis& tiles = args.grid[axis].tiles;
    const Index digit = take_digit(tile, tiles.extent);
    UNROLL for (int i = 0; i < kOperands; ++i) origin.of[i] += digit * tiles.stride[i];
    if (digit + 1 == tiles.extent.value) bias += uint(args.grid[axis].last_bias);
  }

#define STAGE(I) stage_load<I>(buffers, args, origin.of[I], bias, place.x, storage);
  EACH_STAGED_LOAD(STAGE)
  Places own;
  UNROLL for (int v = 0; v < kRun; ++v) place_in_patch(args.last, place.x * kRun + v, own.of[v]);
  const uint guard = uint(own.of[0][kGuard]) + bias;
  if (kStages > 0) threadgroup_barrier(mem_flags::mem_threadgroup);

  for (uint first = 0; first < uint(args.last.steps); first += kBatch) {
    Element runs[kBatch][kRun];
    bool inside[kBatch];
    UNROLL for (int b = 0; b < kBatch; ++b) {
      constant Index* step = args.last.step[first + b];
      inside[b] = ((guard + uint(step[kGuard])) & uint(args.guard_bits)) == 0;
#define LOAD_DIRECT(I) load_direct<I>(buffers, own, step, origin.of[I], inside[b], runs[b]);
      EACH_DIRECT_LOAD(LOAD_DIRECT)
    }
    UNROLL for (int b = 0; b < kBatch; ++b) {
      if (!inside[b]) continue;
      constant Index* step = args.last.step[first + b];
#define LOAD_STAGED(I) load_staged<I>(args, storage, own, step, runs[b]);
      EACH_STAGED_LOAD(LOAD_STAGED)
      UNROLL for (int v = 0; v < kRun; ++v) compute(args.common, runs[b][v]);
#define STORE(I) store_direct<I>(buffers, own, step, origin.of[I], runs[b]);
      EACH_STORE(STORE)
    }
  }
}
