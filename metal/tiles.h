// For maps whose operands disagree on their order or their alignment. A threadgroup copies one tile
// of the staged loads in, computes, and copies a staged store out.

typedef TilesArguments Arguments;

template <int kCount>
INLINE void map_steps(thread const Buffers& buffers, constant Lines& lines, Storage storage,
                      thread const Uniforms& uniforms, uint edges, thread Point& place) {
  ROLLED for (; has_steps<kCount>(lines, edges, place); advance<kCount>(lines, place)) {
    Element elements[kCount];
    read_steps<kCount>(buffers, lines, storage, place, elements);
    UNROLL for (int k = 0; k < kCount; ++k) {
      compute(uniforms, elements[k]);
#define WRITE(I) \
  write_item<I>(buffers, storage, place.of[I] + k * lines.step[I], elements[k].of[I]);
      EACH_STORE(WRITE)
    }
  }
}

INLINE void run_kernel(thread const Buffers& buffers, constant Arguments& args, Group group,
                       uint3 in_group, threadgroup uchar* memory) {
  Tile tile = first_tile(args.common);
  if (!move_to(args.grid, group.x, tile)) return;
  const Uniforms uniforms = load_uniforms(buffers, args.common);
  const Storage storage = {memory, address_of(memory), args.copies};
  stage_tile(buffers, storage, tile, in_group.x);

  const Box<kLineRank> starts = box_of<kLineRank>(args.lines.starts, tile.edges);
  ROLLED for (uint line = in_group.x; line < starts.size; line += kThreads) {
    Point place = first_place(storage, tile);
    add_place<false>(args.lines.starts, starts, line, place.of);
    map_steps<kBatch>(buffers, args.lines, storage, uniforms, tile.edges, place);
    if (kBatch > 1) map_steps<1>(buffers, args.lines, storage, uniforms, tile.edges, place);
  }

#define COPY_OUT(I)                                \
  threadgroup_barrier(mem_flags::mem_threadgroup); \
  store_tile<I>(buffers, storage, tile, in_group.x);
  EACH_STAGED_STORE(COPY_OUT)
}
