// For one-pass reductions whose operands disagree on their order. A threadgroup takes one tile of
// the kept axes, and goes through its share (the grid's y) of the tiles along the reduced ones.
//
// The patch holds all the tile's kept items, once for each of some reduced coordinates, and the
// steps are along reduced axes. So each of a thread's kRun items has an accumulator of its own.

INLINE uint item_of(uint thread_index, int v) { return v * kThreads + thread_index; }

INLINE void fold_tile(thread const Buffers& buffers, constant Arguments& args,
                      threadgroup uchar* storage, thread const Uniforms& uniforms,
                      thread const Places& own, thread Total* totals) {
  const Folds none = {};
  ROLLED for (uint first = 0; first < uint(args.last.steps); first += kBatch) {
    Element items[kBatch][kRun];
    UNROLL for (int b = 0; b < kBatch; ++b) {
      load_step(buffers, args, storage, own, args.last.step[first + b], items[b]);
    }
    UNROLL for (int v = 0; v < kRun; ++v) {
      Folds of_batch = identities();
      UNROLL for (int b = 0; b < kBatch; ++b) {
        Folds terms;
        compute(uniforms, items[b][v], none, terms);
        const Index guard = own.of[v][kGuard] + args.last.step[first + b][kGuard];
        if (passes(guard, args.guard_bits)) fold_into<1>(of_batch, terms, false);
      }
      add_batch<1>(totals[v], of_batch);
    }
  }
}

// Halves the copies of the kept items until one is left, which the first items' threads then hold.
INLINE void join_copies(constant Arguments& args, uint thread_index, int f, thread Total* totals,
                        threadgroup Bits* storage) {
  const uint kept = uint(args.kept_items);
  for (uint copies = uint(args.last.patch_items) / kept; copies > 1; copies = (copies + 1) / 2) {
    threadgroup_barrier(mem_flags::mem_threadgroup);  // the storage has been read
    UNROLL for (int v = 0; v < kRun; ++v) storage[item_of(thread_index, v)] = totals[v].value.of[f];
    threadgroup_barrier(mem_flags::mem_threadgroup);
    UNROLL for (int v = 0; v < kRun; ++v) {
      const uint other = item_of(thread_index, v) + (copies + 1) / 2 * kept;
      thread Bits& value = totals[v].value.of[f];
      if (other < copies * kept) value = combine(f, value, storage[other]);
    }
  }
}

INLINE void run_kernel(thread const Buffers& buffers, constant Arguments& args, uint3 group,
                       uint3 place, threadgroup uchar* storage) {
  const Index kept_tile = Index(group.z) * args.groups_x + group.x;
  if (kept_tile >= args.kept_tiles) return;
  const Uniforms uniforms = load_uniforms(buffers, args.common);
  Places in_patch;
  Total totals[kRun];
  UNROLL for (int v = 0; v < kRun; ++v) {
    place_in_patch(args.last, item_of(place.x, v), in_patch.of[v]);
    totals[v] = {identities(), {}};
  }

  // A share with no tiles goes through the last one for its places, and keeps nothing.
  const Index first = group.y * args.tiles_in_share;
  const Index end = min(first + args.tiles_in_share, args.reduced_tiles);
  Places own;
  ROLLED for (Index tile = min(first, end - 1); tile < end; ++tile) {
    Index origin[kFinalColumns];
    find_tile(args, kept_tile * args.reduced_tiles + tile, origin);
    if (tile > first)
      threadgroup_barrier(mem_flags::mem_threadgroup);  // the last tile has been read
    stage_tile(buffers, args, origin, place.x, storage);
    UNROLL for (int v = 0; v < kRun; ++v) {
      UNROLL for (int i = 0; i < kFinalColumns; ++i) own.of[v][i] = in_patch.of[v][i] + origin[i];
    }
    threadgroup_barrier(mem_flags::mem_threadgroup);
    if (tile >= first) fold_tile(buffers, args, storage, uniforms, own, totals);
  }
  UNROLL for (int f = 0; f < kFolds; ++f)
      join_copies(args, place.x, f, totals, (threadgroup Bits*)storage);

  Element rows[kRun] = {};
#define LOAD_FOR_ROW(I) load_direct<I>(buffers, own, args.last.step[0], rows);
  EACH_DIRECT_LOAD(LOAD_FOR_ROW)
  UNROLL for (int v = 0; v < kRun; ++v) {
    if (item_of(place.x, v) >= args.kept_items || !passes(own.of[v][kGuard], args.kept_guard_bits))
      continue;
    Folds unused;
    compute(uniforms, rows[v], totals[v].value, unused);
#define STORE(I) store_item<I>(buffers, own.of[v][I] + group.y * args.share_step[I], rows[v].of[I]);
    EACH_STORE(STORE)
  }
}
