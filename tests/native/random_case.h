// Seeded random loops whose results are exact, so that any order of folding gives the same bits.
#pragma once

#include <random>

#include "harness.h"

namespace strided::test {

// The loop has about `items` elements.
Case random_case(std::mt19937_64& random, int64_t items);

}  // namespace strided::test
