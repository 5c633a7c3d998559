// The buffers of MLX's arrays.
#pragma once

#include <cstdint>
#include <optional>

#include "mlx/array.h"
#include "mlx/stream.h"

namespace strided {

namespace mx = mlx::core;

// Gives an array a dense row-major buffer.
void allocate(mx::array& array, const mx::Stream& stream);

// The bits of an item of `array`, if the host has them and no work in flight can still write them.
std::optional<uint64_t> bits_on_host(const mx::array& array, int64_t offset_bytes, int bytes);

// as_strided checks nothing. Reaching past a slice is allowed, as in MLX; past the buffer is not.
bool stays_inside(const mx::array& array, size_t buffer_bytes);
// Whether only a node with this many results holds the input. Each result lists the inputs again.
bool is_donatable(const mx::array& input, size_t results);

void check_bounds(const mx::array& array, size_t buffer_bytes);

}  // namespace strided
