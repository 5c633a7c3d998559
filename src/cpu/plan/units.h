// The sizes that the CPU's planner and its SIMD code agree on.
#pragma once

#include <cstdint>

namespace strided::cpu {

// Arithmetic runs on whole chunks of this many items, so a tail takes the same code as the rest.
inline constexpr int64_t kChunkItems = 32;
// Every instruction set can transpose and shuffle within this many bytes.
inline constexpr int64_t kLaneBytes = 16;
inline constexpr int64_t kLineBytes = 64;  // of cache

// At most this many axes end in a shorter tile: each doubles the tile shapes to plan for.
inline constexpr int kMaxRaggedAxes = 4;

constexpr int64_t round_up(int64_t value, int64_t unit) { return (value + unit - 1) / unit * unit; }

// A float32 total of so few terms is within 1e-6 of the sum of their magnitudes.
inline constexpr int64_t kMaxNarrowTerms = 16;

}  // namespace strided::cpu
