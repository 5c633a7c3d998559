// Splits the rows of a reduction into segments, whose partial results a second loop joins.
#pragma once

#include <cstdint>
#include <optional>

#include "loop/loop.h"

namespace strided::gpu {

// Holds partial results between the loops of one plan.
inline constexpr int kScratchBuffer = -2;

struct SegmentedRows {
  Loop partial;  // to be run for each segment; segment s is stored s * kept_size() items further on
  Loop join;
  std::optional<Loop> rest;  // the later passes, and the stores that must wait for them
};

// Takes the first pass, and the second too if that is a shifted sum, which the join corrects. Adds
// what it uses to `scratch_bytes`.
SegmentedRows split_rows(const Loop& loop, int64_t segments, int64_t& scratch_bytes);

}  // namespace strided::gpu
