// Readies a loop with gathers or a scatter for the CPU's planner.
#pragma once

#include "loop/loop.h"

namespace strided::cpu {

// A map's short lines become rows if their indices are the same along them, so that those are
// computed for many lines at once. A gather of one item for each row loses its strides to its
// offsets, since a tile's rows need not be evenly spaced.
Loop with_indexed_rows(Loop loop);

}  // namespace strided::cpu
