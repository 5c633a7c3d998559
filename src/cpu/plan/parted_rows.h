// A row of many short runs, as in a group norm of channels-last images, leaves lanes mostly empty.
// So each place in a run is folded as a row of its own, and those totals are then joined.
#pragma once

#include <optional>

#include "loop/loop.h"

namespace strided::cpu {

// The loop with its last axis as the last kept one, if lanes then follow memory. Its plan must join
// the totals along that axis.
std::optional<Loop> with_parted_rows(const Loop& loop);

}  // namespace strided::cpu
