// A stream's GPU, with the limits that a test or a benchmark has put in place of its own.
#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string>

#include "host/gpu.h"

namespace strided {

namespace mx = mlx::core;

using NamedLimits = std::map<std::string, int64_t>;

gpu::Device device_for(const mx::Stream& stream);

NamedLimits named_limits(gpu::DeviceLimits limits);

// Returns the overrides that these replace. Throws std::invalid_argument for an unknown name.
NamedLimits override_limits(NamedLimits overrides);

// Encodes each dispatch. The arguments start with a Group, which this fills in.
void encode_grid(const gpu::Pipeline& pipeline, std::span<const gpu::BufferBinding> bindings,
                 std::span<std::byte> arguments, size_t word_bytes,
                 const gpu::Dispatches& dispatches, const mx::Stream& stream);

// gpu::submit, counted.
void submit(const mx::Stream& stream);

}  // namespace strided
