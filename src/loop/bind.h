// From a program and its inputs' strides to loops, and the layout of the result.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "ir/compile.h"
#include "ir/region.h"
#include "loop/bind_part.h"

namespace strided {

struct BoundResult {
  // The buffer is an input's if the result is a view, or takes a donated buffer. Otherwise it is
  // numbered after all inputs, by the result's place in the region.
  Layout layout;
  int64_t stored_items = 0;  // from the lowest item to the highest, gaps included
};

struct BoundProgram {
  std::vector<BoundResult> results;
  std::vector<Loop> loops;  // simplified; none if the result is a view or empty
};

// An input's buffer is numbered as the first input that shares it. `may_alias` allows a view.
BoundProgram bind_program(const Region& region, const Program& program,
                          const std::vector<Layout>& inputs, bool may_alias);

// The same for whichever of a region's programs is likely to be quickest.
BoundProgram bind_cheapest(const Region& region, const Programs& programs,
                           const std::vector<Layout>& inputs, bool may_alias, bool on_gpu);

// As in loop/estimate.h.
double estimate_cost(const BoundProgram& bound, bool on_gpu);

// Whether `strides` are those of a dense array, unit axes aside.
bool is_row_major(Words shape, const Dims& strides);
bool is_column_major(Words shape, const Dims& strides);
// Whether they are dense in some order, broadcast axes aside.
bool is_gapless(Words shape, const Dims& strides);

}  // namespace strided
