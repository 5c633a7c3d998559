// What one thread of reduce.h holds, and how it reads its items.

typedef ReduceArguments Arguments;

struct Lane {
  Uniforms uniforms;
  uint thread_index;
  uint number;
  Index first_run;
  Index end_run;
  Offsets row_at[kRows];
  bool has_row[kRows];
  Element once[kRows];  // the operands that have one item for each row
  Folds folded[kRows];
  Element batch[kBatch][kRows][kRun];
};

INLINE Offsets sum_of(thread const Offsets& a, thread const Offsets& b) {
  Offsets sum;
  UNROLL for (int i = 0; i < kOperands; ++i) sum.of[i] = a.of[i] + b.of[i];
  return sum;
}

// Where item `v` of a run, or else the run of row `r`, starts.
template <int I>
INLINE Offsets run_start(constant Arguments& args, thread const Lane& lane,
                         thread const Offsets& run_at, int i) {
  Offsets at = sum_of(lane.row_at[Operand<I>::kRunsAcross ? 0 : i], run_at);
  if (Operand<I>::kRunsAcross) at.of[Operand<I>::kTwin] += i * args.along_step[I];
  return at;
}

// `block` is kRows by kCount elements.
template <int I, int kCount>
INLINE void load_block(thread const Buffers& buffers, constant Arguments& args,
                       thread const Lane& lane, thread const Offsets& run_at,
                       thread Element* block) {
  UNROLL for (int i = 0; i < (Operand<I>::kRunsAcross ? kCount : int(kRows)); ++i) {
    const Offsets at = run_start<I>(args, lane, run_at, i);
    if (Operand<I>::kRunsAcross) {
      load_run<I, kRows, kCount>(buffers, at, args.across_step[I], block + i);
    } else {
      load_run<I, kCount, 1>(buffers, at, args.along_step[I], block + i * kCount);
    }
  }
}

// Gives an element of row `r` the operands that have one item for each row.
INLINE void spread(thread const Lane& lane, int r, thread Element& element) {
#define SPREAD(I) \
  if (Operand<I>::kFirstPass == 0) element.of[I] = lane.once[r].of[I];
  EACH_LOAD(SPREAD)
  EACH_GATHER(SPREAD)
}

template <int I, int kCount>
INLINE void gather_block(thread const Buffers& buffers, constant Arguments& args,
                         thread const Lane& lane, thread const Offsets& run_at,
                         thread Element* block) {
  UNROLL for (int i = 0; i < kRows * kCount; ++i) spread(lane, i / kCount, block[i]);
  UNROLL for (int i = 0; i < (Operand<I>::kRunsAcross ? kCount : int(kRows)); ++i) {
    const Offsets at = run_start<I>(args, lane, run_at, i);
    if (Operand<I>::kRunsAcross) {
      gather_run<I, kRows, kCount>(buffers, lane.uniforms, at, args.across_step[I], block + i);
    } else {
      gather_run<I, kCount, 1>(buffers, lane.uniforms, at, args.along_step[I], block + i * kCount);
    }
  }
}

template <int I, int kCount>
INLINE void store_block(thread const Buffers& buffers, constant Arguments& args,
                        thread const Lane& lane, thread const Offsets& run_at,
                        thread const Element* block) {
  UNROLL for (int i = 0; i < (Operand<I>::kRunsAcross ? kCount : int(kRows)); ++i) {
    const Offsets at = run_start<I>(args, lane, run_at, i);
    if (Operand<I>::kRunsAcross) {
      if (lane.has_row[0]) store_run<I, kRows, kCount>(buffers, at, args.across_step[I], block + i);
    } else if (lane.has_row[i]) {
      store_run<I, kCount, 1>(buffers, at, args.along_step[I], block + i * kCount);
    }
  }
}

INLINE Index run_of(constant Arguments& args, thread const Lane& lane, Index start, int b) {
  const Index first = lane.number + (Index(b / kRunsTogether) << args.lane_bits);
  return start + first * kRunsTogether + Index(b % kRunsTogether);
}

INLINE bool next_batch(constant Arguments& args, thread const Lane& lane, thread Index& start) {
  start += Index(kBatch) << args.lane_bits;
  return !kOneBatch && start < lane.end_run;
}

// Past the end a lane reads the last run again, so that no load waits behind a branch.
INLINE Offsets run_in_batch(constant Arguments& args, thread const Lane& lane, Index start, int b) {
  return locate<kReducedRank>(args.reduced, min(run_of(args, lane, start, b), lane.end_run - 1));
}

#define IS_FETCHED(I)            \
  (Operand<I>::kFirstPass > 0 && \
   (kFirstUse ? Operand<I>::kFirstPass == kPass : Operand<I>::kFirstPass < kPass))

template <int kPass, bool kFirstUse>
INLINE void load_batch(thread const Buffers& buffers, constant Arguments& args, thread Lane& lane,
                       Index start) {
  UNROLL for (int b = 0; b < kBatch; ++b) {
    const Offsets run_at = run_in_batch(args, lane, start, b);
#define LOAD(I) \
  if (IS_FETCHED(I)) load_block<I, kRun>(buffers, args, lane, run_at, lane.batch[b][0]);
    EACH_LOAD(LOAD)
  }
}

template <int kPass, bool kFirstUse>
INLINE void gather_batch(thread const Buffers& buffers, constant Arguments& args, thread Lane& lane,
                         Index start) {
#define GATHER(I)                                                         \
  UNROLL for (int b = 0; b < (IS_FETCHED(I) ? int(kBatch) : 0); ++b) {    \
    const Offsets run_at = run_in_batch(args, lane, start, b);            \
    gather_block<I, kRun>(buffers, args, lane, run_at, lane.batch[b][0]); \
  }
  EACH_GATHER(GATHER)
}

// On a copy, so that the compiler drops the steps that a pass does not need before it unrolls them.
INLINE Element compute_item(thread const Lane& lane, int b, int r, int v, thread Folds& terms) {
  Element element = lane.batch[b][r][v];
  spread(lane, r, element);
  compute(lane.uniforms, element, lane.folded[r], terms);
  return element;
}

INLINE Bits exchange(int f, Bits value, uint distance) {
  const uint lower = simd_shuffle_xor(uint(value), ushort(distance));
  if (!is_wide(f)) return lower;
  return Bits(ulong(simd_shuffle_xor(uint(ulong(value) >> 32), ushort(distance))) << 32 | lower);
}
