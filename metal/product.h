// Tiles of a matrix product, which stay in registers until they are folded or stored.
//
// A SIMD group holds kWarpRows by 64 sums. Of each 8 by 8 block, lane 4g + t has row g and columns
// 2t and 2t + 1, as NVIDIA's matrix instructions do.

enum { kA, kB, kBias, kTarget, kScale, kOut };
enum { kWarpColumns = 64, kLaneRows = kWarpRows / 8, kLaneColumns = kWarpColumns / 4 };
enum { kTileRows = kWarpsDown * kWarpRows, kTileColumns = kWarpsAcross * kWarpColumns };
// A quad is 4 items along the inner axis, and a step multiplies 4 quads of each line.
enum { kThreads = 32 * kWarpsDown * kWarpsAcross, kStep = 16 };
enum { kStageQuads = 4 * (kTileRows + kTileColumns) };

// The matrix instruction wants two rows in alternate registers, so they are staged that way.
#ifdef MULTIPLIES_BLOCKS
enum { kInterleavesRows = 1 };
#else
enum { kInterleavesRows = 0 };
#endif

typedef ProductArguments Arguments;

struct Sums {
  float of[kLaneRows][kLaneColumns];
};

template <int I>
INLINE long batch_offset(constant Arguments& args, long matrix) {
  long offset = 0;
  UNROLL for (int axis = kBatchAxes - 1; axis >= 0; --axis) {
    offset += (axis == 0 ? matrix : matrix % args.batch[1 + axis]) * args.strides[I].of[axis];
    matrix /= args.batch[1 + axis];
  }
  return offset;
}

template <int I>
INLINE long item_offset(constant Arguments& args, uint row, uint column) {
  return (Operand<I>::kHasRows ? long(row) * args.strides[I].of[kBatchAxes] : 0) +
         (Operand<I>::kHasColumns ? long(column) * args.strides[I].of[kBatchAxes + 1] : 0);
}

template <int I>
INLINE uint load_bits(const device uchar* at) {
  if (Operand<I>::kIsMisaligned) {
    const uint lower = uint(at[1]) << 8 | at[0];
    return Operand<I>::kIsHalf ? lower : uint(at[3]) << 24 | uint(at[2]) << 16 | lower;
  }
  return Operand<I>::kIsHalf ? uint(*(const device u16*)at) : *(const device uint*)at;
}

template <int I>
INLINE float widen(uint bits) {
  if (!Operand<I>::kIsHalf) return as_type<float>(bits);
  return Operand<I>::kIsBrain ? from_bf16(u16(bits)) : from_f16(u16(bits));
}

template <int I>
INLINE float load_item(constant Arguments& args, const device uchar* matrix, uint row,
                       uint column) {
  return widen<I>(load_bits<I>(matrix + item_offset<I>(args, row, column)));
}

INLINE void store_item(device uchar* at, float x) {
  if (Operand<kOut>::kIsHalf) {
    *(device u16*)at = Operand<kOut>::kIsBrain ? to_bf16(x) : to_f16(x);
  } else {
    *(device float*)at = x;
  }
}

// Neither 8 lines of one quad nor 2 whole lines share a bank.
INLINE uint staged_at(uint line, uint quarter) { return 4 * line + (quarter ^ (line >> 1 & 3)); }

template <int I>
INLINE uint factor(uint bits) {
#ifdef MULTIPLIES_BLOCKS
  if (!Operand<I>::kIsHalf) return to_tf32(as_type<float>(bits));
#endif
  return as_type<uint>(widen<I>(bits));
}

// Brings rows of a, or columns of b, to threadgroup memory. Quads wait in registers, as they were
// loaded, while the step before them is multiplied.
template <int I, int kLines>
struct Feed {
  enum { kPasses = 4 * kLines / kThreads, kPaired = I == kA && kInterleavesRows };
  const device uchar* next[kPasses];
  uint4 held[kPasses];

  // A paired thread has the same quad of rows g and g + 8 in two passes.
  INLINE uint line(uint id, int pass) const thread {
    const uint turn = pass >> kPaired;
    const uint n = Operand<I>::kRunsInward ? id / 4 + turn * (kThreads / 4)
                                           : (id + turn * kThreads) % (kLines >> kPaired);
    return kPaired ? n / 8 * 16 + n % 8 + pass % 2 * 8 : n;
  }
  INLINE uint quarter_of(uint id, int pass) const thread {
    return (Operand<I>::kRunsInward ? id
                                    : (id + (pass >> kPaired) * kThreads) / (kLines >> kPaired)) %
           4;
  }
  INLINE long inner_stride(constant Arguments& args) const thread {
    return args.strides[I].of[kBatchAxes + (I == kA ? 1 : 0)];
  }

  // Lines past the edge repeat the last one.
  INLINE void aim(constant Arguments& args, const device uchar* matrix, uint id, uint first,
                  uint lines) thread {
    UNROLL for (int pass = 0; pass < kPasses; ++pass) {
      next[pass] = matrix +
                   long(min(first + line(id, pass), lines - 1)) *
                       args.strides[I].of[kBatchAxes + (I == kA ? 0 : 1)] +
                   long(4 * quarter_of(id, pass)) * inner_stride(args);
    }
  }

  INLINE void load(constant Arguments& args, uint id, uint left) thread {
    const long stride = inner_stride(args);
    UNROLL for (int pass = 0; pass < kPasses; ++pass) {
      const uint k = 4 * quarter_of(id, pass);
      const device uchar* at = next[pass];
      uint4 bits = uint4{0, 0, 0, 0};
      if (!Operand<I>::kHasWholeQuads) {
        if (k < left) bits.x = load_bits<I>(at);
        if (k + 1 < left) bits.y = load_bits<I>(at + stride);
        if (k + 2 < left) bits.z = load_bits<I>(at + 2 * stride);
        if (k + 3 < left) bits.w = load_bits<I>(at + 3 * stride);
      } else if (k < left && Operand<I>::kIsHalf) {
        const uint2 pairs = *(const device uint2*)at;
        bits = uint4{pairs.x, pairs.y, 0, 0};
      } else if (k < left) {
        bits = *(const device uint4*)at;
      }
      held[pass] = bits;
      next[pass] += kStep * stride;
    }
  }

  INLINE uint4 factors(int pass) const thread {
    uint4 bits = held[pass];
    if (Operand<I>::kHasWholeQuads && Operand<I>::kIsHalf) {
      bits = uint4{bits.x, bits.x >> 16, bits.y, bits.y >> 16};
    }
    return uint4{factor<I>(bits.x), factor<I>(bits.y), factor<I>(bits.z), factor<I>(bits.w)};
  }

  INLINE void stage(threadgroup uint4* lines, uint id) const thread {
    UNROLL for (int pass = 0; pass < kPasses; ++pass) {
      uint4 items = factors(pass);
      if (kPaired) {
        const uint4 upper = factors(pass & ~1), lower = factors(pass | 1);
        items = pass % 2 == 0 ? uint4{upper.x, lower.x, upper.y, lower.y}
                              : uint4{upper.z, lower.z, upper.w, lower.w};
      }
      lines[staged_at(line(id, pass), quarter_of(id, pass))] = items;
    }
  }
};

// `a` and `b` are the SIMD group's first lines.
INLINE void multiply_step(thread Sums& sums, const threadgroup uint4* a, const threadgroup uint4* b,
                          uint lane) {
  uint4 rows[kLaneRows];
#ifdef MULTIPLIES_BLOCKS
  // The order along the inner axis is free, so each lane brings one whole quad.
  a += staged_at(lane / 4, lane % 4);
  b += staged_at(lane / 4, lane % 4);
  UNROLL for (int r = 0; r < kLaneRows; ++r) rows[r] = a[32 * r];
  UNROLL for (int c = 0; c < kLaneColumns; c += 2) {
    const uint4 column = b[16 * c];
    UNROLL for (int r = 0; r < kLaneRows; r += 2) {
      multiply_block(&sums.of[r][c], &sums.of[r + 1][c], rows[r], rows[r + 1], column);
    }
  }
#else
  ROLLED for (uint quarter = 0; quarter < 4; ++quarter) {
    UNROLL for (int r = 0; r < kLaneRows; ++r) rows[r] = a[staged_at(8 * r + lane / 4, quarter)];
    UNROLL for (int c = 0; c < kLaneColumns; ++c) {
      const uint4 column = b[staged_at(c / 2 * 8 + lane % 4 * 2 + c % 2, quarter)];
      UNROLL for (int r = 0; r < kLaneRows; ++r) {
        float sum = fma(as_type<float>(rows[r].x), as_type<float>(column.x), sums.of[r][c]);
        sum = fma(as_type<float>(rows[r].y), as_type<float>(column.y), sum);
        sum = fma(as_type<float>(rows[r].z), as_type<float>(column.z), sum);
        sums.of[r][c] = fma(as_type<float>(rows[r].w), as_type<float>(column.w), sum);
      }
    }
  }
#endif
}

INLINE void multiply_tile(thread Sums& sums, constant Arguments& args, const device uchar* a,
                          const device uchar* b, uint first_row, uint first_column, uint inner,
                          uint id, threadgroup uint4* stages) {
  Feed<kA, kTileRows> rows;
  Feed<kB, kTileColumns> columns;
  rows.aim(args, a, id, first_row, uint(args.rows));
  columns.aim(args, b, id, first_column, uint(args.columns));
  rows.load(args, id, inner);
  columns.load(args, id, inner);
  if (kStages == 2) threadgroup_barrier(mem_flags::mem_threadgroup);  // the last tile is read
  uint turn = 0;
  ROLLED for (int left = int(inner) - kStep; left > -kStep; left -= kStep) {
    if (kStages == 1) threadgroup_barrier(mem_flags::mem_threadgroup);  // the last step is read
    threadgroup uint4* stage = stages + turn;
    rows.stage(stage, id);
    columns.stage(stage + 4 * kTileRows, id);
    if (left >= kStep) {  // a constant count needs no guards
      rows.load(args, id, kStep);
      columns.load(args, id, kStep);
    } else if (left > 0) {
      rows.load(args, id, uint(left));
      columns.load(args, id, uint(left));
    }
    threadgroup_barrier(mem_flags::mem_threadgroup);
    multiply_step(sums, stage + 4 * kWarpRows * (id / 32 / kWarpsAcross),
                  stage + 4 * (kTileRows + kWarpColumns * (id / 32 % kWarpsAcross)), id % 32);
    turn = (kStages - 1) * kStageQuads - turn;
  }
}
