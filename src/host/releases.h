// What MLX's releases declare in different places.
#pragma once

#include "mlx/version.h"

#if MLX_VERSION_NUMERIC < 32005
#include "mlx/backend/common/metal_kernel.h"
#else
#include "mlx/backend/common/custom_kernel.h"
#endif

namespace strided {

#if MLX_VERSION_NUMERIC < 32005
using mlx::core::CompileOptions;
#else
using mlx::core::fast::CompileOptions;
#endif
using MathMode = decltype(CompileOptions::math_mode);

}  // namespace strided
