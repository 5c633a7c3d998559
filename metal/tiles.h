// For maps whose operands disagree on the inner axis: one tile for each threadgroup.

template <int I>
INLINE void store_direct(thread const Buffers& buffers, thread const Places& own,
                         constant Index* step, bool is_own, thread const Element* run) {
  enum { kItems = Operand<I>::kWays > 0 ? int(kRun) : 1 };
  UNROLL for (int v = 0; v < kRun; v += kItems) {
    Chunk<kItems * Operand<I>::kBytes> chunk;
    UNROLL for (int i = 0; i < kItems; ++i) chunk.put(Operand<I>::kBytes, i, run[v + i].of[I]);
    device uchar* to = buffers.stores[I - kLoads] + own.of[v][I] + step[I];
    if (is_own) chunk.store(to);
  }
}

INLINE void run_kernel(thread const Buffers& buffers, constant Arguments& args, uint3 group,
                       uint3 place, threadgroup uchar* storage) {
  const Index tile = Index(group.z) * args.groups_x + group.x;
  if (tile >= args.kept_tiles) return;
  Index origin[kFinalColumns];
  find_tile(args, tile, origin);
  stage_tile(buffers, args, origin, place.x, storage);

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
      load_step(buffers, args, storage, own, args.last.step[first + b], runs[b]);
    }
    UNROLL for (int b = 0; b < kBatch; ++b) {
      constant Index* step = args.last.step[first + b];
      UNROLL for (int v = 0; v < kRun; ++v) compute(uniforms, runs[b][v]);
      const bool is_own = passes(own.of[0][kGuard] + step[kGuard], args.guard_bits);
#define STORE(I) store_direct<I>(buffers, own, step, is_own, runs[b]);
      EACH_STORE(STORE)
    }
  }
}
