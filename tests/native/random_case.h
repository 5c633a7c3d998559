// Seeded random loops whose results are exact, so that any order of folding gives the same bits.
#pragma once

#include <random>

#include "harness.h"

namespace strided::test {

// The loop has about `items` elements. If `is_round`, its extents are powers of two and its
// operands have no gaps.
Case random_case(std::mt19937_64& random, int64_t items, bool is_round = false);

}  // namespace strided::test
