// Lowering in a shapeless trace, whose later calls may give an axis any length.
#pragma once

#include "fuse/any_shape.h"
#include "fuse/walk.h"

namespace strided {

// As `lower_regions` does, but it makes each group of nodes one AnyShape.
void lower_for_any_shape(Walk& walk, bool row_major);

// An AnyShape for an op, which holds even where MLX builds other nodes for other shapes. If the op
// cannot be a recipe, the nodes that it builds over `inputs`.
mx::array op_for_any_shape(AnyShape::Recipe op, const Arrays& inputs);

// The maximum or minimum that has the operand and the axes of `sum`, a pending node. MLX does not
// build it over an empty axis.
mx::array extremum_like(const mx::array& sum, bool is_maximum);

}  // namespace strided
