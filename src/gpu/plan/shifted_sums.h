// Sums about a centre that another fold of the same items gives, as in a softmax or a variance.
// They need no pass of their own: see metal/shifted_sums.h and segments.h.
#pragma once

#include <optional>

#include "loop/loop.h"

namespace strided::gpu {

// first = fold(item), and sum = sum(term(item - centre)). These are steps.
struct ShiftedSum {
  int first;
  int sum;
  int item;
  int centre;
  Op term;  // Exp, Square, or Subtract for the difference itself
};

std::optional<ShiftedSum> shifted_sum_at(const Loop& loop, int step);

// Marks each of them, so that it folds in the pass of its first. Nothing if there is none.
std::optional<Loop> with_shifted_sums(const Loop& loop);

}  // namespace strided::gpu
