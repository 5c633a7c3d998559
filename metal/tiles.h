// For operands that disagree on the inner axis. A threadgroup takes one tile: a box with any number
// of axes. It copies each staged load into threadgroup memory in that load's own order, and then
// computes in the stores' order, so that all accesses to device memory run along it.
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
  Index guard_bits;
  Index guard_bias;
  Index groups_x;
  Index tiles;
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
      runs[b].load(from + Distance(sweep.step[first + b][kInMemory]));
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
    UNROLL for (int v = 0; v < kRun; ++v) run[v].of[I] = load_item<I>(buffers, own.of[v][I] + step[I]);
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
                         constant Index* step, bool is_own, thread const Element* run) {
  enum { kItems = Operand<I>::kWays > 0 ? int(kRun) : 1 };
  UNROLL for (int v = 0; v < kRun; v += kItems) {
    Chunk<kItems * Operand<I>::kBytes> chunk;
    UNROLL for (int i = 0; i < kItems; ++i) chunk.put(Operand<I>::kBytes, i, run[v + i].of[I]);
    device uchar* to = buffers.stores[I - kLoads] + own.of[v][I] + Distance(step[I]);
    if (is_own) chunk.store(to);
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

INLINE void run_kernel(thread const Buffers& buffers, constant Arguments& args, uint3 group,
                       uint3 place, threadgroup uchar* storage) {
  const Index tile = Index(group.y) * args.groups_x + group.x;
  if (tile >= args.tiles) return;
  Index origin[kFinalColumns];
  find_tile(args, tile, origin);
#define STAGE(I)                                             \
  stage_load<I>(buffers, args, origin[I], place.x, storage); \
  origin[I] = 0;
  EACH_STAGED_LOAD(STAGE)

  const Uniforms uniforms = load_uniforms(buffers, args.common);
  Places own;
  UNROLL for (int v = 0; v < kRun; ++v) {
    place_in_patch(args.last, place.x * kRun + v, own.of[v]);
    UNROLL for (int i = 0; i < kFinalColumns; ++i) own.of[v][i] += origin[i];
  }
  if (kStages > 0) threadgroup_barrier(mem_flags::mem_threadgroup);
  if (place.x * kRun >= args.last.patch_items) return;

  ROLLED for (uint first = 0; first < uint(args.last.steps); first += kBatch) {
    Element runs[kBatch][kRun];
    UNROLL for (int b = 0; b < kBatch; ++b) {
      constant Index* step = args.last.step[first + b];
#define LOAD_DIRECT(I) load_direct<I>(buffers, own, step, runs[b]);
      EACH_DIRECT_LOAD(LOAD_DIRECT)
#define LOAD_STAGED(I) load_staged<I>(args, storage, own, step, runs[b]);
      EACH_STAGED_LOAD(LOAD_STAGED)
    }
    UNROLL for (int b = 0; b < kBatch; ++b) {
      constant Index* step = args.last.step[first + b];
      UNROLL for (int v = 0; v < kRun; ++v) compute(uniforms, runs[b][v]);
      const bool is_own = (~uint(own.of[0][kGuard] + step[kGuard]) & uint(args.guard_bits)) == 0;
#define STORE(I) store_direct<I>(buffers, own, step, is_own, runs[b]);
      EACH_STORE(STORE)
    }
  }
}
