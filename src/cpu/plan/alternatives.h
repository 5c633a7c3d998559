// Other ways to tile a loop, for when the usual one is slow.
#pragma once

#include <vector>

#include "cpu/plan/tiling.h"

namespace strided::cpu {

struct Alternative {
  Loop loop;  // the same, with its axes in another order
  CpuTiling tiling;
};

// Lanes may follow any large operand, or any long axis.
std::vector<Alternative> alternative_tilings(const Loop& loop, const TilingRequest& request);

}  // namespace strided::cpu
