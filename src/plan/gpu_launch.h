// What the planners of the four GPU kernels share.
#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "plan/gpu_plan.h"

namespace strided {

inline constexpr int kWordBytes = 4;
inline constexpr int kMaxAccessBytes = 16;
inline constexpr int64_t kSectorBytes = 32;  // the least that a GPU moves
// Steps times items in one thread. It bounds compile time and code size.
inline constexpr int kMaxUnrolledSteps = 1024;
// From this size, misaligned items are worth moving through a tile (benchmarks/sweep.py, H100).
inline constexpr int64_t kMinItemsToRealign = int64_t{1} << 22;
// Metal counts the threads along a grid axis in 32 bits.
inline constexpr int64_t kMaxGroupsX = int64_t{1} << 23;

// Chooses the index width, binds the operands, and writes the arguments that all kernels have.
GpuLaunch begin_launch(Skeleton skeleton, Loop loop, bool force_wide);

void push(GpuLaunch& launch, int64_t word);
void push_divisor(GpuLaunch& launch, int64_t value);
// Each operand's stride along `axis`, times `scale`; zeros if `axis` is negative.
void push_strides(GpuLaunch& launch, int axis, int64_t scale = 1);
// How far apart the shares of a row are stored.
void push_share_steps(GpuLaunch& launch, int64_t share_items);
// Axes [begin, end), the innermost first and counted in runs of `run` items. There is always at
// least one. Returns how many.
int push_axes(GpuLaunch& launch, int begin, int end, int64_t run = 1);

// Whether the operand's offset, and its strides on all axes but `except`, are multiples of `bytes`.
bool is_aligned(const Operand& operand, int64_t bytes, std::span<const int> except);
// The widest access that serves a chunk of this size.
int64_t access_bytes(int64_t chunk_bytes);

// How an operand moves in runs of `run` items along `axis`.
Access access_along(const Loop& loop, int operand, int axis, int run);

// Whether an operand is large enough, beside the others, for its order to matter.
bool is_bulky(const Loop& loop, const Operand& operand);

// Whether it is bulky, and has an item for each element of a row.
bool streams(const Loop& loop, const Operand& operand);

GpuLaunch plan_rows(const Loop& loop, const DeviceLimits& limits, bool force_wide);
// The longest run that the rows kernel can use.
int rows_run(const Loop& loop);

bool wants_tiles(const Loop& loop);
// What the best tiles cost beyond the bytes that they move, in bytes of a dense copy.
double tile_cost(const Loop& map, const DeviceLimits& limits);
// Whether the reduce kernel would leave some operand's sectors mostly unused.
bool wants_tile_folds(const Loop& loop);

// Rows can be split into `shares`, of which number s is stored s * share_items items after the
// first. plan_tiles gives nothing if the tile's description does not fit the device.
std::optional<GpuLaunch> plan_tiles(const Loop& loop, const DeviceLimits& limits, bool force_wide,
                                    int64_t shares = 1, int64_t share_items = 0);
GpuLaunch plan_reduce(const Loop& loop, const DeviceLimits& limits, bool force_wide,
                      int64_t shares = 1, int64_t share_items = 0);

}  // namespace strided
