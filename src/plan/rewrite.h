// Turns one loop into others that compute the same.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "plan/loop.h"

namespace strided {

// Drops the steps and the loads that no store needs.
void prune(Loop& loop);

// Makes `step` a load of `operand`. Steps are renumbered only by prune.
void load_instead(Loop& loop, int step, const Operand& operand);

// Makes `step` fold a load of `operand`. The later steps move up by one.
void fold_instead(Loop& loop, int step, const Operand& operand);

// The loop as a map with loads and stores for each item of a row. Nothing if that passes the
// limits of a body.
std::optional<Loop> unroll_rows(const Loop& loop);

// Items [first, first + count) of a loop with one axis.
Loop cut(Loop loop, int64_t first, int64_t count);

}  // namespace strided
