// From one part of a program and its arrays' strides to a loop's operands and steps.
#pragma once

#include "loop/loop.h"

namespace strided {

struct Layout {
  int buffer = 0;
  int64_t offset_bytes = 0;
  Dims strides;            // in items
  bool donatable = false;  // nothing else will read the buffer, and it is not much too large

  bool operator==(const Layout&) const = default;
};

// The loop has the part's own axes, and no stores yet. A part that updates needs its `result`.
Loop bind_loads(const Part& part, const std::vector<Layout>& inputs, const Layout& result = {});

// Gives the loop a store in each of these layouts, and simplifies it.
void bind_stores(Loop& loop, const Part& part, const std::vector<Layout>& layouts);

}  // namespace strided
