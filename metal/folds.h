// Accumulators, for the kernels that reduce. The generated text gives pass_of, identity and
// combine.

INLINE Folds identities() {
  Folds folds = {};
  UNROLL for (int f = 0; f < kFolds; ++f) folds.of[f] = identity(f);
  return folds;
}

template <int kPass>
INLINE void fold_into(thread Folds& total, thread const Folds& terms, bool is_first) {
  UNROLL for (int f = 0; f < kFolds; ++f) {
    if (pass_of(f) == kPass)
      total.of[f] = is_first ? terms.of[f] : combine(f, total.of[f], terms.of[f]);
  }
}

// Kahan's sum, over batches: the error does not grow with the length of the row.
INLINE Bits add_compensated(Bits total, Bits term, thread float& lost) {
  const float before = as_type<float>(uint(total));
  const float addend = as_type<float>(uint(term)) - lost;
  const float after = before + addend;
  lost = isfinite(after) ? (after - before) - addend : 0.0f;
  return as_type<uint>(after);
}

struct Total {
  Folds value;
  float lost[kFolds];
};

INLINE void add_to(thread Total& total, int f, Bits term) {
  thread Bits& value = total.value.of[f];
  value = is_float_sum(f) ? add_compensated(value, term, total.lost[f]) : combine(f, value, term);
}

template <int kPass>
INLINE void add_batch(thread Total& total, thread const Folds& batch) {
  UNROLL for (int f = 0; f < kFolds; ++f) {
    if (pass_of(f) == kPass) add_to(total, f, batch.of[f]);
  }
}
