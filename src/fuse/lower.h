// Lowering: which pending nodes are rewritten, in place, as Strided nodes.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <optional>
#include <vector>

#include "fuse/cost.h"
#include "fuse/walk.h"

namespace strided {

// What users can switch.
inline constinit std::atomic<bool> lowers_by_default = true;
inline constinit thread_local std::optional<bool> lowers_on_this_thread;
inline constinit std::atomic<int64_t> min_bytes = CostRule::kNoThreshold;

inline bool lowering_enabled() { return lowers_on_this_thread.value_or(lowers_by_default); }

// These return the roots. With `row_major`, a root that cannot be rewritten (it is evaluated, say)
// is replaced by a copy.

// Lowers the nodes that only the roots keep alive, at any size.
Arrays lower_call(ArrayRefs roots, bool row_major);
inline mx::array lower_call(const mx::array& root, bool row_major) {
  return std::move(lower_call(std::array{&root}, row_major)[0]);
}

// Lowers all that is pending above `arguments`, but not below the results of calls that ended
// before `since`: a loop that carries lazy state would otherwise take quadratic time.
Arrays lower_graph(ArrayRefs roots, ArrayRefs arguments, int64_t since, bool row_major);

// The same for a graph that is lowered once and run many times.
void lower_owned_graph(ArrayRefs roots, ArrayRefs stops);

// Counts this thread's calls of lower_graph, from 1.
int64_t lowering_clock();

}  // namespace strided
