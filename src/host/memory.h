// The buffers of MLX's arrays.
#pragma once

#include <cstdint>
#include <memory>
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
void check_bounds(const mx::array& array, size_t buffer_bytes);

// Whether the input has just this many holders, and neither another array nor another library has
// its buffer.
bool is_donatable(const mx::array& input, size_t holders);

// Gives an empty array a buffer that keeps `payload`. MLX keeps a buffer until the work of each
// node that reads it is done.
void attach(std::shared_ptr<void> payload, mx::array& empty);
void* attached_to(const mx::array& array);

}  // namespace strided
