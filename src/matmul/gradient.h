// The gradients of a reduced product, one panel of the product at a time.
#pragma once

#include "matmul/kernel.h"

namespace strided::matmul {

// Stores `whole` times the transpose of its b in `of_a`, and the same of the transposed product in
// `of_b`. Each is summed over the batch axes on which it has one place, and either may be null.
void store_gradients(const Product& whole, const mx::array* of_a, const mx::array* of_b,
                     Launcher& launcher);

}  // namespace strided::matmul
