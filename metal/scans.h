// Scans along the rows of reduce.h. The generated text gives is_exclusive, and scanning_passes,
// with a bit for each pass that needs the scan. One threadgroup takes a row from end to end, so
// none waits for another.

// Turns each lane's total into that of all the lanes, and gives that of the lanes before it.
INLINE void scan_lanes(constant Arguments& args, thread const Lane& lane, int f,
                       thread Bits* before, thread Bits* total, threadgroup Bits* storage) {
  const uint first = 1u << uint(args.lane_shift);
  const uint end = first << uint(args.lane_bits);
  UNROLL for (int r = 0; r < kRows; ++r) before[r] = identity(f);
  uint distance = first;
  ROLLED for (; distance < min(end, uint(kSimdWidth)); distance *= 2) {
    const bool is_later = (lane.thread_index & distance) != 0;
    UNROLL for (int r = 0; r < kRows; ++r) {
      const Bits other = exchange(f, total[r], distance);
      if (is_later) before[r] = combine(f, other, before[r]);
      total[r] = combine(f, other, total[r]);
    }
  }
  if (distance >= end) return;
  threadgroup_barrier(mem_flags::mem_threadgroup);  // the last exchange has been read
  UNROLL for (int r = 0; r < kRows; ++r) storage[lane.thread_index * kRows + r] = total[r];
  threadgroup_barrier(mem_flags::mem_threadgroup);
  const uint base = lane.thread_index & ~(end - distance);
  UNROLL for (int r = 0; r < kRows; ++r) total[r] = identity(f);
  for (uint other = 0; other < end; other += distance) {
    UNROLL for (int r = 0; r < kRows; ++r) {
      if (base + other == lane.thread_index) before[r] = combine(f, total[r], before[r]);
      total[r] = combine(f, total[r], storage[(base + other) * kRows + r]);
    }
  }
}

// Runs [first, first + kRunsTogether) of the batch, which follow one another in the row.
INLINE void scan_runs(constant Arguments& args, thread Lane& lane, int f, int first,
                      thread Total* carried, threadgroup Bits* storage) {
  enum { kItems = kRunsTogether * kRun };
  Bits before[kRows];
  Bits total[kRows];
  UNROLL for (int r = 0; r < kRows; ++r) {
    total[r] = identity(f);
    UNROLL for (int i = 0; i < kItems; ++i) {
      const int b = first + i / kRun;
      const int v = kIsReversed ? kRun - 1 - i % kRun : i % kRun;
      Folds terms;
      compute_item(lane, b, r, v, terms);
      const Bits after = i == 0 ? terms.of[f] : combine(f, total[r], terms.of[f]);
      lane.batch[b][r][v].scanned[f] = is_exclusive(f) ? total[r] : after;
      total[r] = after;
    }
  }
  scan_lanes(args, lane, f, before, total, storage);
  UNROLL for (int r = 0; r < kRows; ++r) {
    const Bits start = combine(f, carried[r].value.of[f], before[r]);
    UNROLL for (int i = 0; i < kItems; ++i) {
      thread Bits& own = lane.batch[first + i / kRun][r][i % kRun].scanned[f];
      own = combine(f, start, own);
    }
    add_to(carried[r], f, total[r]);
  }
}

// The runs past the end of a row come after all the others, so they change nothing.
template <int kPass>
INLINE void scan_batch(constant Arguments& args, thread Lane& lane, thread Total* carried,
                       threadgroup Bits* storage) {
  UNROLL for (int f = 0; f < kFolds; ++f) {
    const bool is_held = kOneBatch && scanning_passes(f) % (1u << kPass) != 0;
    const bool is_needed = (scanning_passes(f) >> kPass & 1u) != 0 && !is_held;
    UNROLL for (int b = 0; b < (is_needed ? int(kBatch) : 0); b += kRunsTogether)
        scan_runs(args, lane, f, b, carried, storage);
  }
}
