// Away from the edges of a pad, a computed index is a plain stride and its mask is always true.
#pragma once

#include <vector>

#include "loop/loop.h"

namespace strided::cpu {

// Loops that together do the work of this one, with as few gathers as ranges allow. The interior
// is first.
std::vector<Loop> with_edges_apart(const Loop& loop);

}  // namespace strided::cpu
