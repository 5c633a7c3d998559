// Runs a Strided node, now that its inputs have strides: plan, allocate, hand to a back end.
#pragma once

#include <vector>

#include "graph/compiled_region.h"
#include "mlx/array.h"
#include "mlx/stream.h"
#include "plan/bind.h"

namespace strided {

namespace mx = mlx::core;

void evaluate(const CompiledRegion& compiled, const std::vector<mx::array>& inputs,
              mx::array& output, const mx::Stream& stream);

bool uses_gpu(const mx::Stream& stream);
bool runs_on_gpu(const Region& region, const mx::Stream& stream);

// Whether a buffer of this size may back the region's result without holding much more memory.
bool may_share(const Region& region, size_t buffer_bytes);

// Whether the calling thread can evaluate on this stream.
bool is_own_stream(const mx::Stream& stream);

// as_strided checks nothing. Reaching past a slice is allowed, as in MLX; past the buffer is not.
bool stays_inside(const mx::array& array, size_t buffer_bytes);
void check_bounds(const mx::array& array, size_t buffer_bytes);

}  // namespace strided
