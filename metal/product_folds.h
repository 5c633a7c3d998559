// What becomes of the tiles of product.h. A fold leaves a few partial results for each row, and a
// second kernel joins them.

// A minimum is the maximum of the negated items. `extra` is the position of `value`, or the bits of
// the sum of the items' weights beside it: exp(item - shift_for(value)), or 1 for each tie.
struct Partial {
  float value;
  uint extra;
};

INLINE float lowest() { return as_type<float>(0xff800000u); }
INLINE float neutral() { return kSums ? 0.0f : lowest(); }
INLINE float shift_for(float largest) {
  return !kWeighsByExp || isfinite(largest) ? largest : 0.0f;
}
INLINE float weight_of(float x, float target) {
  return kWeighsByExp ? precise::exp2((x - target) * 1.44269504f) : x == target ? 1.0f : 0.0f;
}
INLINE bool beats(float x, float best) { return !(x <= best) && best == best; }
INLINE Partial no_items(uint position) { return Partial{neutral(), kLocates ? position : 0u}; }

INLINE float sum_at(Partial partial, float shift) {
  return as_type<float>(partial.extra) * weight_of(partial.value, shift);
}

INLINE Partial join(Partial a, Partial b) {
  if (kSums) return Partial{a.value + b.value, 0u};
  if (kLocates) {
    const bool first = a.extra < b.extra ? !beats(b.value, a.value) : beats(a.value, b.value);
    return Partial{first ? a.value : b.value, first ? a.extra : b.extra};
  }
  const float largest = maximum(a.value, b.value);
  const float shift = shift_for(largest);
  return Partial{largest, as_type<uint>(sum_at(a, shift) + sum_at(b, shift))};
}

INLINE Partial join_lanes(Partial partial, int lanes) {
  UNROLL for (int mask = 1; mask < lanes; mask *= 2) {
    const uint value = simd_shuffle_xor(as_type<uint>(partial.value), ushort(mask));
    const uint extra = simd_shuffle_xor(partial.extra, ushort(mask));
    partial = join(partial, Partial{as_type<float>(value), extra});
  }
  return partial;
}

INLINE uint lane_column(uint first, int c) { return first + c / 2 * 8 + c % 2; }

INLINE Partial fold_row(Partial before, thread const float* items, uint first_column) {
  Partial after = before;
  UNROLL for (int c = 0; c < kLaneColumns; ++c) {
    if (kSums) {
      after.value += items[c];
    } else if (kLocates) {
      if (beats(items[c], after.value)) after = Partial{items[c], lane_column(first_column, c)};
    } else if (kWeighsByExp) {  // the sum keeps a NaN
      after.value = items[c] > after.value ? items[c] : after.value;
    } else {
      after.value = maximum(items[c], after.value);
    }
  }
  if (kSums || kLocates) return after;
  const float shift = shift_for(after.value);
  float sum = sum_at(before, shift);
  UNROLL for (int c = 0; c < kLaneColumns; ++c) sum += weight_of(items[c], shift);
  return Partial{after.value, as_type<uint>(sum)};
}

// One SIMD group for each row. The partial results are operand kA, with `columns` in a row.
// Together they cover `inner` items.
INLINE void join_partials(constant Arguments& args, const device uchar* partials, device uchar* out,
                          long group, uint id) {
  const long row = group * (kThreads / 32) + id / 32;
  Partial total = no_items(~0u);
  for (long part = id % 32; row < args.rows && part < args.columns; part += 32) {
    const uint2 bits = ((const device uint2*)partials)[row * args.columns + part];
    total = join(total, Partial{as_type<float>(bits.x), bits.y});
  }
  total = join_lanes(total, 32);
  if (row >= args.rows || id % 32 != 0) return;
  const uint value = as_type<uint>(kNegates ? -total.value : total.value);
  if (kSums || kLocates) {
    ((device uint*)out)[row] = kLocates ? total.extra : value;
  } else if (kWeighsByExp) {  // the peak, and the rest of the logsumexp
    const float rest = precise::log(as_type<float>(total.extra));
    ((device uint2*)out)[row] = uint2{value, fabs(rest) == -lowest() ? 0u : as_type<uint>(rest)};
  } else {  // the items past a row's end tie with the lowest value
    const uint ties = total.value == lowest() ? as_type<uint>(float(args.inner)) : total.extra;
    ((device uint2*)out)[row] = uint2{value, ties};
  }
}

// One thread for each item. A row of operand kA has that row of each share, one after another.
INLINE void add_shares(constant Arguments& args, const device uchar* shares,
                       const device uchar* bias, device uchar* out, long item, long matrix) {
  if (item >= args.rows * args.columns) return;
  const uint columns = uint(args.columns), row = uint(item) / columns,
             column = uint(item) % columns;
  shares += batch_offset<kA>(args, matrix);
  bias += batch_offset<kBias>(args, matrix);
  float sum = Operand<kBias>::kIsGiven ? load_item<kBias>(args, bias, row, column) : 0.0f;
  for (uint share = 0; share < uint(args.shares); ++share)
    sum += load_item<kA>(args, shares, row, share * columns + column);
  store_item(out + batch_offset<kOut>(args, matrix) + item_offset<kOut>(args, row, column), sum);
}

struct Terms {
  const device uchar* bias;
  const device uchar* target;
  const device uchar* scale;
};

INLINE float finished(constant Arguments& args, Terms terms, float x, uint row, uint column) {
  if (Operand<kBias>::kIsGiven) x += load_item<kBias>(args, terms.bias, row, column);
  if (!Operand<kTarget>::kIsGiven) return kNegates ? -x : x;
  const float target = load_item<kTarget>(args, terms.target, row, column);
  return weight_of(x, target) * load_item<kScale>(args, terms.scale, row, column);
}

INLINE void store_sums(constant Arguments& args, device uchar* out, thread const Sums& sums,
                       uint first_row, uint first_column) {
  UNROLL for (int r = 0; r < kLaneRows; ++r) {
    UNROLL for (int c = 0; c < kLaneColumns; ++c) {
      const uint row = first_row + 8 * r, column = lane_column(first_column, c);
      if (row < uint(args.rows) && column < uint(args.columns))
        store_item(out + item_offset<kOut>(args, row, column), sums.of[r][c]);
    }
  }
}

// Neighbouring groups take the same columns, so that they find `b` in the cache.
INLINE void run_tiles(constant Arguments& args, const device uchar* a, const device uchar* b,
                      Terms terms, device uchar* out, uint group, long matrix, uint id,
                      threadgroup uint4* stages) {
  const uint rows = uint(args.rows), columns = uint(args.columns);
  const uint row_tiles = (rows + kTileRows - 1) / kTileRows;
  const uint tile_row = group % row_tiles * kTileRows;
  const uint split = group / row_tiles;
  a += batch_offset<kA>(args, matrix);
  b += batch_offset<kB>(args, matrix);
  terms.bias += batch_offset<kBias>(args, matrix);
  terms.target += batch_offset<kTarget>(args, matrix);
  terms.scale += batch_offset<kScale>(args, matrix);
  out += batch_offset<kOut>(args, matrix);
  const uint taken = uint(matrix % args.shares * args.share_length);
  const uint inner = min(uint(args.share_length), uint(args.inner) - taken);

  const uint first_row = tile_row + id / 32 / kWarpsAcross * kWarpRows + id % 32 / 4;
  const uint across = id / 32 % kWarpsAcross;
  const uint indent = across * kWarpColumns + id % 4 * 2;
  const uint span = uint(args.tiles_per_group) * kTileColumns;
  const uint begin = uint(args.first_column) + split * span, end = min(begin + span, columns);
  Partial partials[kLaneRows];
  UNROLL for (int r = 0; r < kLaneRows; ++r) partials[r] = no_items(begin + indent);

  ROLLED for (uint tile_column = begin; tile_column < end; tile_column += kTileColumns) {
    Sums sums = {};
    multiply_tile(sums, args, a, b, tile_row, tile_column, inner, id, stages);
    UNROLL for (int r = 0; r < kLaneRows; ++r) {
      const uint row = first_row + 8 * r;
      UNROLL for (int c = 0; c < kLaneColumns; ++c) {
        const uint column = lane_column(tile_column + indent, c);
        // An item may be its own bias, so a thread that stores reads no other's.
        if (!kFolds && (row >= rows || column >= columns)) continue;
        const float x =
            finished(args, terms, sums.of[r][c], min(row, rows - 1), min(column, columns - 1));
        sums.of[r][c] = column < columns ? x : neutral();
      }
      if (kFolds) partials[r] = fold_row(partials[r], sums.of[r], tile_column + indent);
    }
    // After all loads, each of which would otherwise wait for the store before it.
    if (!kFolds) store_sums(args, out, sums, first_row, tile_column + indent);
  }
  if (!kFolds) return;
  UNROLL for (int r = 0; r < kLaneRows; ++r) {
    Partial total = join_lanes(partials[r], 4);
    const uint row = first_row + 8 * r;
    if (row >= rows || id % 4 != 0) continue;
    device uint2* to =
        (device uint2*)(out + item_offset<kOut>(args, row, split * kWarpsAcross + across));
    if (args.first_column > 0) {
      const uint2 earlier = *to;
      total = join(Partial{as_type<float>(earlier.x), earlier.y}, total);
    }
    *to = uint2{as_type<uint>(total.value), total.extra};
  }
}
