// Turns the nodes of a shapeless trace into those that MLX builds when it knows the shapes. Only
// those can be lowered, and MLX's own kernels end the process on some of the others.
#pragma once

#include "fuse/tape.h"
#include "host/meaning.h"

namespace strided {

// A primitive that can say which nodes it stands for.
class Resolvable : public mx::Primitive {
 public:
  using Primitive::Primitive;
  // Resolved stock nodes with the same value.
  virtual mx::array graph_for(const Arrays& inputs) = 0;
};

// The tape's outputs, for inputs of any shapes.
Arrays resolve(const Tape& tape, Arrays inputs);

// The same for a step with one result.
mx::array resolve(const Tape::Step& step, Arrays args);

// The same for inputs of the recorded shapes, so the steps need no rule for their shapes.
Arrays resolve_as_recorded(const Tape& tape, Arrays inputs);

}  // namespace strided
