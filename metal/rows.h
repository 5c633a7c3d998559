// For operands that agree on the inner axis. The grid's x runs along that axis, in runs of kRun
// items, and its y along all the others. A thread takes kAcross runs in each of
// kDown rows, and issues all its loads before it uses any.

typedef RowsArguments Arguments;

INLINE Offsets offsets_of(constant Arguments& args, Index run, Index row) {
  Offsets at = locate<kOuterRank>(args.outer, row);
  UNROLL for (int i = 0; i < kOperands; ++i) {
    at.of[i] += args.common.origin[i] + run * kRun * args.step[i];
  }
  return at;
}

INLINE void run_kernel(thread const Buffers& buffers, constant Arguments& args, Group group,
                       uint3 place, threadgroup uchar*) {
  const Index first_run = group.x * kAcross * args.threads_x + place.x;
  const Index first_row = group.y * kDown * args.threads_y + place.y;
  const Uniforms uniforms = load_uniforms(buffers, args.common);
  Element elements[kDown][kAcross][kRun];
  Offsets at[kDown][kAcross];

  // Past an edge a thread reads the last run again, so that no load waits behind a branch.
  UNROLL for (int y = 0; y < kDown; ++y) {
    UNROLL for (int x = 0; x < kAcross; ++x) {
      at[y][x] = offsets_of(args, min(first_run + x * args.threads_x, args.runs - 1),
                            min(first_row + y * args.threads_y, args.rows - 1));
// What repeats is loaded from one place, so that the compiler also shares the steps on it.
#define LOAD(I)                                                                                   \
  load_run<I, kRun, 1>(buffers,                                                                   \
                       at[Operand<I>::kIsSameInEachRow ? 0 : y][Operand<I>::kIsRepeated ? 0 : x], \
                       args.step[Operand<I>::kTwin], elements[y][x]);
      EACH_LOAD(LOAD)
    }
  }

#define GATHER(I)                                                                   \
  UNROLL for (int y = 0; y < kDown; ++y) {                                          \
    UNROLL for (int x = 0; x < kAcross; ++x) gather_run<I, kRun, 1>(                \
        buffers, uniforms, at[y][x], args.step[Operand<I>::kTwin], elements[y][x]); \
  }
  EACH_GATHER(GATHER)

  UNROLL for (int y = 0; y < kDown; ++y) {
    UNROLL for (int x = 0; x < kAcross; ++x) {
      UNROLL for (int v = 0; v < kRun; ++v) compute(uniforms, elements[y][x][v]);
      const bool inside =
          first_run + x * args.threads_x < args.runs && first_row + y * args.threads_y < args.rows;
#define STORE(I) store_run<I, kRun, 1>(buffers, at[y][x], args.step[I], elements[y][x]);
      if (inside) {
        EACH_STORE(STORE)
      }
    }
  }
}
