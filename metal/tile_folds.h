// For one-pass reductions whose operands disagree on their order or their alignment. A threadgroup
// takes one tile of the kept axes, and every segments-th tile along the reduced ones.
//
// A row's lines are dealt out among `lanes` slots. Threads take the slots in turn, and keep their
// totals at the start of threadgroup memory. With kWholeRows, a row is one slot in one tile, and is
// stored at once.

typedef TileFoldsArguments Arguments;

// Each fold has a value for every slot, and a float sum has what it lost after that.
INLINE threadgroup Bits* totals_of(threadgroup uchar* memory, uint slots, int f) {
  int planes = 0;
  UNROLL for (int earlier = 0; earlier < kFolds; ++earlier) {
    if (earlier < f) planes += is_float_sum(earlier) ? 2 : 1;
  }
  return (threadgroup Bits*)memory + planes * slots;
}

INLINE void resume(threadgroup uchar* memory, uint slots, uint slot, thread Total& total) {
  UNROLL for (int f = 0; f < kFolds; ++f) {
    const threadgroup Bits* totals = totals_of(memory, slots, f);
    total.value.of[f] = totals[slot];
    if (is_float_sum(f)) total.lost[f] = as_type<float>(uint(totals[slots + slot]));
  }
}

INLINE void suspend(threadgroup uchar* memory, uint slots, uint slot, thread const Total& total) {
  UNROLL for (int f = 0; f < kFolds; ++f) {
    threadgroup Bits* totals = totals_of(memory, slots, f);
    totals[slot] = total.value.of[f];
    if (is_float_sum(f)) totals[slots + slot] = as_type<uint>(total.lost[f]);
  }
}

template <int kCount>
INLINE void fold_steps(thread const Buffers& buffers, constant Lines& lines, Storage storage,
                       thread const Uniforms& uniforms, thread const Point& place, bool is_first,
                       thread Folds& batch) {
  Element elements[kCount];
  read_steps<kCount>(buffers, lines, storage, place, elements);
  const Folds none = {};
  UNROLL for (int k = 0; k < kCount; ++k) {
    Folds terms;
    compute(uniforms, elements[k], none, terms);
    fold_into<1>(batch, terms, is_first && k == 0);
  }
}

INLINE void fold_line(thread const Buffers& buffers, constant Lines& lines, Storage storage,
                      thread const Uniforms& uniforms, uint edges, Point place,
                      thread Total& total) {
  Folds batch;
  ROLLED for (; has_steps<kBatch>(lines, edges, place); advance<kBatch>(lines, place)) {
    fold_steps<kBatch>(buffers, lines, storage, uniforms, place, true, batch);
    add_batch<1>(total, batch);
  }
  batch = identities();
  ROLLED for (; has_steps<1>(lines, edges, place); advance<1>(lines, place)) {
    fold_steps<1>(buffers, lines, storage, uniforms, place, false, batch);
  }
  add_batch<1>(total, batch);
}

// The steps after the folds need only the loads that have one item for each row. None is staged.
INLINE void store_row(thread const Buffers& buffers, constant Arguments& args,
                      thread const Uniforms& uniforms, thread const Point& row, Index segment,
                      thread const Folds& folded) {
  Element element = {};
#define LOAD_FOR_ROW(I) \
  if (Operand<I>::kStage < 0) element.of[I] = load_item<I>(buffers, row.of[I]);
  EACH_LOAD(LOAD_FOR_ROW)
  Folds unused;
  compute(uniforms, element, folded, unused);
#define STORE(I) store_item<I>(buffers, row.of[I] + segment * args.segment_step[I], element.of[I]);
  EACH_STORE(STORE)
}

// Halves the lanes until one is left. A slot is always written by the same thread.
INLINE void join_lanes(threadgroup uchar* memory, uint rows, uint all_lanes, uint thread_index) {
  ROLLED for (uint lanes = all_lanes; lanes > 1; lanes = (lanes + 1) / 2) {
    threadgroup_barrier(mem_flags::mem_threadgroup);
    ROLLED for (uint slot = thread_index; slot < lanes / 2 * rows; slot += kThreads) {
      UNROLL for (int f = 0; f < kFolds; ++f) {
        threadgroup Bits* totals = totals_of(memory, all_lanes * rows, f);
        totals[slot] = combine(f, totals[slot], totals[slot + (lanes + 1) / 2 * rows]);
      }
    }
  }
}

INLINE void run_kernel(thread const Buffers& buffers, constant Arguments& args, Group group,
                       uint3 in_group, threadgroup uchar* memory) {
  Index kept_tile = group.x;
  const Index segment = take_digit(kept_tile, args.segments);
  Tile kept = first_tile(args.common);
  if (!move_to(args.kept, kept_tile, kept)) return;
  const Uniforms uniforms = load_uniforms(buffers, args.common);
  const Storage storage = {memory, address_of(memory), args.copies};
  const Box<kRowRank> rows = box_of<kRowRank>(args.rows, kept.edges);
  const uint lanes = kWholeRows ? 1 : uint(args.lanes);
  const uint slots = rows.size * lanes;
  const Total nothing = {identities(), {}};
  ROLLED for (uint slot = in_group.x; !kWholeRows && slot < slots; slot += kThreads) {
    suspend(memory, slots, slot, nothing);
  }

  ROLLED for (Index number = segment; number < args.reduced_tiles; number += args.segments.value) {
    Tile tile = kept;
    if (!kWholeRows) move_to(args.reduced, number, tile);
    if (number != segment)
      threadgroup_barrier(mem_flags::mem_threadgroup);  // the last tile is read
    stage_tile(buffers, storage, tile, in_group.x);
    const Box<kLineRank> starts = box_of<kLineRank>(args.lines.starts, tile.edges);
    ROLLED for (uint slot = in_group.x; slot < slots; slot += kThreads) {
      Point row = first_place(storage, tile);
      const uint lap = add_place<!kWholeRows>(args.rows, rows, slot, row.of);
      const uint lane = kWholeRows ? 0 : lap;
      Total total = nothing;
      if (!kWholeRows) resume(memory, slots, slot, total);
      ROLLED for (uint line = lane; line < starts.size; line += lanes) {
        Point place = row;
        add_place<false>(args.lines.starts, starts, line, place.of);
        fold_line(buffers, args.lines, storage, uniforms, tile.edges, place, total);
      }
      if (kWholeRows) {
        store_row(buffers, args, uniforms, row, segment, total.value);
      } else {
        suspend(memory, slots, slot, total);
      }
    }
    if (kWholeRows) return;
  }

  join_lanes(memory, rows.size, lanes, in_group.x);
  ROLLED for (uint slot = in_group.x; slot < rows.size; slot += kThreads) {
    Point row = first_place(storage, kept);
    add_place<false>(args.rows, rows, slot, row.of);
    Total total;
    resume(memory, slots, slot, total);
    store_row(buffers, args, uniforms, row, segment, total.value);
  }
}
