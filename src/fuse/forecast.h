// Follows layouts through a pending graph, to see which loops evaluation will run.
#pragma once

#include <functional>
#include <optional>
#include <span>

#include "fuse/primitive.h"
#include "fuse/walk.h"
#include "loop/bind.h"

namespace strided {

struct ForecastRegion {
  const Strided* primitive;
  BoundProgram bound;
  bool assumed_dense;  // an input comes from an MLX op, whose layout is not known yet
};

// Visits each node that does work, in running order. One of MLX's has no region, and a batch many.
void forecast(ArrayRefs arrays,
              const std::function<void(const mx::array&, std::span<const ForecastRegion>)>& visit);

// The strides that the arrays of a pending graph will have.
std::function<Dims(const mx::array&)> forecast_strides(ArrayRefs arrays);

// The strides of a view, a reshape or a Contiguous of such an operand. Nothing if it is a copy.
std::optional<Dims> strides_of_view(const Node& view, Words shape, const Dims& strides);

// Compiles, side by side, the kernels that evaluation will want if lazy inputs are row-major.
void compile_kernels_ahead(ArrayRefs arrays);

}  // namespace strided
