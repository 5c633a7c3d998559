// Lowering: which pending nodes are rewritten, in place, as Strided nodes.
#pragma once

#include <cstdint>
#include <vector>

#include "graph/walk.h"

namespace strided {

// Both return the roots. With `row_major`, a root that cannot be rewritten (it is evaluated, say)
// is replaced by a copy.

// Lowers the nodes that only the roots keep alive, at any size.
std::vector<mx::array> lower_call(Arrays roots, bool row_major);

// Lowers all that is pending above `arguments`, but not below the results of calls that ended
// before `since`: a loop that carries lazy state would otherwise take quadratic time.
std::vector<mx::array> lower_graph(Arrays roots, Arrays arguments, int64_t since, bool row_major);

// Counts this thread's calls of lower_graph, from 1.
int64_t lowering_clock();

}  // namespace strided
