// Traces a function as `mx.compile` does, and gives the result as a tape of our own.
#pragma once

#include <functional>

#include "fuse/tape.h"

namespace strided {

using ArrayFunction = std::function<Arrays(const Arrays&)>;

// For inputs of these shapes. The trace is lowered, and MLX then fuses what is left.
Tape record_lowered(const ArrayFunction& function, const Arrays& inputs);

// For inputs of these ranks. It must be resolved for their shapes.
Tape record_shapeless(const ArrayFunction& function, const Arrays& inputs);

}  // namespace strided
