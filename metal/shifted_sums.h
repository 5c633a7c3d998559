// Sums of exp(item - centre), of its square or of the difference itself, in the pass of reduce.h
// that finds the centre. A lane sums about a pivot: the maximum or the mean of its items so far. It
// moves its sum when the pivot moves, and at last to the row's centre.
//
// The generated text gives first_of, the fold of the same items, and shift_of. The term that it
// gives for such a sum is the centre.

enum { kNoShift, kExponentials, kSquares, kDifferences };

struct Pivots {
  float at[kFolds];
  float differences[kFolds];
};

INLINE float as_float(Bits bits) { return as_type<f32>(u32(bits)); }

INLINE bool is_shifted_in(int f, int pass) {
  return shift_of(f) != kNoShift && pass_of(first_of(f)) == pass;
}

INLINE Pivots first_pivots() {
  Pivots pivots = {};
  UNROLL for (int f = 0; f < kFolds; ++f) pivots.at[f] = as_float(identity(first_of(f)));
  return pivots;
}

// `count` items have been summed.
INLINE void move_pivot(thread Total& total, thread Pivots& pivots, int f, float to, float count) {
  const float step = pivots.at[f] - to;
  if (shift_of(f) == kExponentials) {
    const float scale = precise::exp(step);
    total.value.of[f] = as_type<u32>(as_float(total.value.of[f]) * scale);
    total.lost[f] *= scale;
  } else {
    const float before = pivots.differences[f];
    pivots.differences[f] = fma(count, step, before);
    add_to(total, f, as_type<u32>(step * (before + pivots.differences[f])));
  }
}

// `totals` already has the batch's other folds. `count` is of the lane's items before the batch.
template <int kPass>
INLINE void shift_batch(constant Arguments& args, thread const Lane& lane, Index start,
                        thread Total* totals, thread Pivots* pivots, thread float& count) {
  const float before = count;
  UNROLL for (int b = 0; b < kBatch; ++b) count +=
      run_of(args, lane, start, b) < lane.end_run ? float(kRun) : 0.0f;
  const float share = 1.0f / maximum(count, 1.0f);
  UNROLL for (int f = 0; f < kFolds; ++f) {
    UNROLL for (int r = 0; r < (is_shifted_in(f, kPass) ? int(kRows) : 0); ++r) {
      const bool raises = shift_of(f) == kExponentials;
      const float first = as_float(totals[r].value.of[first_of(f)]);
      // Items of -inf add nothing, until there is another to measure them by.
      const float pivot = !raises                                    ? first * share
                          : first == as_float(identity(first_of(f))) ? 0.0f
                                                                     : first;
      move_pivot(totals[r], pivots[r], f, pivot, before);
      pivots[r].at[f] = raises ? first : pivot;
      float sum = 0.0f;
      UNROLL for (int b = 0; b < kBatch; ++b) {
        float of_run = 0.0f, differences = 0.0f;
        UNROLL for (int v = 0; v < kRun; ++v) {
          Folds terms;
          compute_item(lane, b, r, v, terms);
          const float gap = as_float(terms.of[first_of(f)]) - pivot;
          of_run = raises ? of_run + precise::exp(gap) : fma(gap, gap, of_run);
          differences += gap;
        }
        if (run_of(args, lane, start, b) >= lane.end_run) continue;
        sum += of_run;
        pivots[r].differences[f] += differences;
      }
      add_to(totals[r], f, as_type<u32>(sum));
    }
  }
}

// Once the pass's other folds are joined, gives each lane its share of each sum.
template <int kPass>
INLINE void finish_shifts(thread Lane& lane, thread Total* totals, thread Pivots* pivots,
                          float count) {
  UNROLL for (int r = 0; r < kRows; ++r) {
    Element row = lane.once[r];
    Folds centres;
    compute(lane.uniforms, row, lane.folded[r], centres);
    UNROLL for (int f = 0; f < kFolds; ++f) {
      if (!is_shifted_in(f, kPass)) continue;
      move_pivot(totals[r], pivots[r], f, as_float(centres.of[f]), count);
      lane.folded[r].of[f] = shift_of(f) == kDifferences
                                 ? Bits(as_type<u32>(pivots[r].differences[f]))
                                 : totals[r].value.of[f];
    }
  }
}
