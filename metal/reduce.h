// For programs that reduce. Some bits of a thread's index number its lane: the lanes of a row share
// its items. The other bits choose its rows, of which it has kRows. Where the lane bits lie decides
// whether neighbouring threads read along a row or across rows.
//
// A lane folds batches of kBatch runs, each of kRun items. The lanes are then joined in a fixed
// order, and each gets the result, for the steps and the passes that follow. A row that is one
// batch for each lane stays in registers between passes; if the kernel is built for that
// (kOneBatch), so do the steps that two passes share.
//
// The grid's y splits long rows into segments, which a later kernel joins.

// Also scans it. `totals` has those of the batches before.
template <int kPass>
INLINE void fetch_batch(thread const Buffers& buffers, constant Arguments& args, thread Lane& lane,
                        Index start, thread Total* totals, threadgroup Bits* storage) {
  load_batch<kPass, true>(buffers, args, lane, start);
  const bool still_held = kOneBatch || lane.end_run - lane.first_run <= Index(kBatch)
                                                                            << args.lane_bits;
  if (kPass > 1 && !still_held) {
    load_batch<kPass, false>(buffers, args, lane, start);
    gather_batch<kPass, false>(buffers, args, lane, start);
  }
  gather_batch<kPass, true>(buffers, args, lane, start);
#ifdef HAS_SCANS
  scan_batch<kPass>(args, lane, totals, storage);
#endif
}

// Unless it is `for_all`, only the lanes of the first SIMD group get the result.
INLINE void join_lanes(constant Arguments& args, thread Lane& lane, int f, bool for_all,
                       threadgroup Bits* storage) {
  const uint first = 1u << uint(args.lane_shift);
  const uint end = first << uint(args.lane_bits);
  uint distance = first;
  ROLLED for (; distance < min(end, uint(kSimdWidth)); distance *= 2) {
    UNROLL for (int r = 0; r < kRows; ++r) {
      thread Bits& own = lane.folded[r].of[f];
      own = combine(f, own, exchange(f, own, distance));
    }
  }
  if (distance >= end) return;
  threadgroup_barrier(mem_flags::mem_threadgroup);  // the last join has been read
  UNROLL for (int r = 0; r < kRows; ++r) {
    storage[lane.thread_index * kRows + r] = lane.folded[r].of[f];
  }
  threadgroup_barrier(mem_flags::mem_threadgroup);
  const uint base = lane.thread_index & ~(end - distance);
  if (!for_all && base != lane.thread_index) return;
  UNROLL for (int r = 0; r < kRows; ++r) lane.folded[r].of[f] = storage[base * kRows + r];
  for (uint other = distance; other < end; other += distance) {
    UNROLL for (int r = 0; r < kRows; ++r) {
      thread Bits& own = lane.folded[r].of[f];
      own = combine(f, own, storage[(base + other) * kRows + r]);
    }
  }
}

// Stores run `b` of the batch, once it is computed.
INLINE void store_elements(thread const Buffers& buffers, constant Arguments& args,
                           thread const Lane& lane, Index start, int b) {
  const Index run = run_of(args, lane, start, b);
  if (run >= lane.end_run) return;
  const Offsets run_at = locate<kReducedRank>(args.reduced, run);
#define STORE_ELEMENTS(I)         \
  if (Operand<I>::kFirstPass > 0) \
    store_block<I, kRun>(buffers, args, lane, run_at, lane.batch[b][0]);
  EACH_STORE(STORE_ELEMENTS)
}

template <int kPass>
INLINE void fold_pass(thread const Buffers& buffers, constant Arguments& args, thread Lane& lane,
                      threadgroup Bits* storage) {
  bool for_all = kPass < kStorePass || kPass < kPasses;
  Total totals[kRows];
  UNROLL for (int r = 0; r < kRows; ++r) totals[r] = {identities(), {}};
#ifdef HAS_SHIFTED_SUMS
  Pivots pivots[kRows];
  UNROLL for (int r = 0; r < kRows; ++r) pivots[r] = first_pivots();
  float count = 0.0f;
  for_all = true;
#endif
  Index start = lane.first_run;
  do {
    fetch_batch<kPass>(buffers, args, lane, start, totals, storage);
    Folds of_batch[kRows];
    UNROLL for (int r = 0; r < kRows; ++r) of_batch[r] = identities();
    UNROLL for (int b = 0; b < kBatch; ++b) {
      const bool inside = run_of(args, lane, start, b) < lane.end_run;
      UNROLL for (int r = 0; r < kRows; ++r) {
        Folds of_run;
        UNROLL for (int v = 0; v < kRun; ++v) {
          Folds terms;
          const Element element = compute_item(lane, b, r, v, terms);
          if (kPass == kStorePass) lane.batch[b][r][v] = element;
          fold_into<kPass>(of_run, terms, v == 0);
        }
        if (inside) fold_into<kPass>(of_batch[r], of_run, false);
      }
      if (kPass == kStorePass) store_elements(buffers, args, lane, start, b);
    }
    UNROLL for (int r = 0; r < kRows; ++r) {
      if (kOneBatch) {
        totals[r].value = of_batch[r];
      } else {
        add_batch<kPass>(totals[r], of_batch[r]);
      }
    }
#ifdef HAS_SHIFTED_SUMS
    shift_batch<kPass>(args, lane, start, totals, pivots, count);
#endif
  } while (next_batch(args, lane, start));
  UNROLL for (int f = 0; f < kFolds; ++f) {
    if (pass_of(f) != kPass) continue;
    UNROLL for (int r = 0; r < kRows; ++r) lane.folded[r].of[f] = totals[r].value.of[f];
    join_lanes(args, lane, f, for_all, storage);
  }
#ifdef HAS_SHIFTED_SUMS
  finish_shifts<kPass>(lane, totals, pivots, count);
  UNROLL for (int f = 0; f < kFolds; ++f) {
    if (is_shifted_in(f, kPass)) join_lanes(args, lane, f, for_all, storage);
  }
#endif
}

INLINE void last_pass(thread const Buffers& buffers, constant Arguments& args, thread Lane& lane,
                      threadgroup Bits* storage) {
  Total totals[kRows];
  UNROLL for (int r = 0; r < kRows; ++r) totals[r] = {identities(), {}};
  Index start = lane.first_run;
  do {
    fetch_batch<kPasses + 1>(buffers, args, lane, start, totals, storage);
    UNROLL for (int b = 0; b < kBatch; ++b) {
      Folds unused;
      UNROLL for (int r = 0; r < kRows; ++r) {
        UNROLL for (int v = 0; v < kRun; ++v) {
          lane.batch[b][r][v] = compute_item(lane, b, r, v, unused);
        }
      }
      // Only now, so that all of the batch shares the steps that have one value for each row.
      store_elements(buffers, args, lane, start, b);
    }
  } while (next_batch(args, lane, start));
}

INLINE void store_rows(thread const Buffers& buffers, constant Arguments& args, thread Lane& lane,
                       Index segment) {
  Folds unused;
  UNROLL for (int r = 0; r < kRows; ++r)
      compute(lane.uniforms, lane.once[r], lane.folded[r], unused);
  Offsets segment_at;
  UNROLL for (int i = 0; i < kOperands; ++i) segment_at.of[i] = segment * args.segment_step[i];
#define STORE_ROWS(I) \
  if (Operand<I>::kFirstPass == 0) store_block<I, 1>(buffers, args, lane, segment_at, lane.once);
  EACH_STORE(STORE_ROWS)
}

INLINE void run_kernel(thread const Buffers& buffers, constant Arguments& args, Group group,
                       uint3 place, threadgroup uchar* storage) {
  Lane lane = {};
  const uint shift = uint(args.lane_shift);
  lane.uniforms = load_uniforms(buffers, args.common);
  lane.thread_index = place.x;
  lane.number = place.x >> shift & ((1u << uint(args.lane_bits)) - 1);
  lane.first_run = group.y * args.runs_in_segment;
  lane.end_run = min(lane.first_run + args.runs_in_segment, args.runs);

  // A thread's rows are neighbours if some operand is read across them, and else spread out.
  const uint row_thread =
      (place.x >> (shift + uint(args.lane_bits)) << shift) | (place.x & ((1u << shift) - 1));
  const Index first_row = group.x * kRows * args.row_threads;
  UNROLL for (int r = 0; r < kRows; ++r) {
    const Index row =
        first_row + (kRowsAdjoin ? row_thread * kRows + r : r * args.row_threads + row_thread);
    lane.has_row[r] = row < args.rows;
    lane.row_at[r] = locate<kKeptRank>(args.kept, lane.has_row[r] ? row : 0);
    UNROLL for (int i = 0; i < kOperands; ++i) lane.row_at[r].of[i] += args.common.origin[i];
  }
  const Offsets no_run = {};
#define LOAD_ONCE(I) \
  if (Operand<I>::kFirstPass == 0) load_block<I, 1>(buffers, args, lane, no_run, lane.once);
  EACH_LOAD(LOAD_ONCE)
#define GATHER_ONCE(I) \
  if (Operand<I>::kFirstPass == 0) gather_block<I, 1>(buffers, args, lane, no_run, lane.once);
  EACH_GATHER(GATHER_ONCE)

#define FOLD(PASS) fold_pass<PASS>(buffers, args, lane, (threadgroup Bits*)storage);
  EACH_PASS(FOLD)
  if (kStorePass > kPasses) last_pass(buffers, args, lane, (threadgroup Bits*)storage);
  if (lane.number == 0) store_rows(buffers, args, lane, group.y);
}
