// One launch of a GPU kernel, and what the planners of the four kernels share.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string>
#include <variant>

#include "gpu/plan/arguments.h"
#include "gpu/plan/dispatches.h"
#include "loop/loop.h"

namespace strided::gpu {

inline constexpr int kWordBytes = 4;
inline constexpr int kMaxAccessBytes = 16;
inline constexpr int64_t kCostlyStepWork = 16;  // any other counts 1 (benchmarks/sweep.py, H100)
// Steps times items in one thread. It bounds compile time and code size.
inline constexpr int kMaxUnrolledSteps = 1024;
// From this size, misaligned items are worth moving through a tile (benchmarks/sweep.py, H100).
inline constexpr int64_t kMinItemsToRealign = int64_t{1} << 22;

// How a kernel moves a run of one operand's items.
struct Access {
  // Above 0: `ways` operands, of which this is number `way`, make one aligned dense chunk that
  // starts at the leader's item. At 0, items move one by one.
  int ways = 0;
  int way = 0;
  int leader = 0;
  bool repeated = false;      // a run is one item
  bool scalar = false;        // the operand is one item
  bool misaligned = false;    // items are read byte by byte
  bool reads_ahead = false;   // the cache should also fetch the bytes around
  bool jumps_in_run = false;  // each item has its own computed offset
  int twin = 0;               // the first operand whose offsets are the same, and are used instead
  bool same_in_each_row = false;  // of the rows kernel
  // Tiles.
  int stage = -1;  // none: used straight in device memory
  int chunk_bytes = 1;
  bool ragged = false;  // runs may start or end inside a chunk
  int copy_rank = 1;
  int held = 0;  // chunks of a load that a thread fetches before it stores them
  // Reductions.
  bool runs_across = false;  // a run holds one item from each of a thread's rows
  int first_pass = 0;        // that needs the operand; 0 if it has one item for each row
};

// The files of metal/ that hold a whole kernel, in the order of Launch::arguments.
enum class Skeleton : uint8_t { Rows, Tiles, Reduce, TileFolds };

struct Launch {
  Skeleton skeleton{};
  Loop loop;
  // With the loop's body and types, these five decide the kernel's text. None holds an extent.
  bool wide = false;
  bool reads_ahead;  // is allowed
  std::vector<Access> access;
  args::Sizes sizes;
  int threadgroup_bytes = 0;

  // Where each operand's buffer is bound, in bytes. A load's buffer may start with its first byte.
  Dims bound_offsets;
  std::variant<args::RowsArguments, args::TilesArguments, args::ReduceArguments,
               args::TileFoldsArguments>
      arguments;
  args::Packed packed;
  GroupGrid grid;
  int64_t rounds = 1;  // batches or tiles that a threadgroup folds, one after another
  std::string detail;

  // Chooses the index width, and binds the operands.
  Launch(Skeleton skeleton, Loop loop, const DeviceLimits& limits, int64_t segments = 1);

  void set_grid(std::array<int64_t, 2> groups, std::array<int, 2> threads);

  void set_arguments(auto given) {
    packed = args::Packed(given);
    arguments = std::move(given);
  }
  [[nodiscard]] int64_t argument_bytes() const { return std::ssize(packed.words) * (wide ? 8 : 4); }

  // What the kernel counts an operand's offsets from. In a tile they must show its alignment.
  [[nodiscard]] int64_t base_of(int operand) const {
    return bound_offsets[operand] & (access[operand].stage >= 0 ? -kSectorBytes : -1);
  }

  // Lets loads that differ only in where they start, as a stencil's do, share their offsets.
  void find_twins();

  // Parts of the arguments.
  [[nodiscard]] args::Common common() const;
  [[nodiscard]] args::Divisor divisor(int64_t value) const;
  // Each operand's stride along `axis`, times `scale`; zeros if `axis` is negative.
  [[nodiscard]] Dims strides(int axis, int64_t scale = 1) const;
  // How far apart the segments of a row are stored.
  [[nodiscard]] Dims segment_steps(int64_t segments) const;
  // Axes [begin, end), the innermost first and counted in runs of `run` items; at least one.
  [[nodiscard]] std::vector<args::Axis> axes(int begin, int end, int64_t run = 1) const;
};

// Of one element, as DeviceLimits::command_buffer_work counts it.
double element_work(const Loop& loop);

// A kernel compensates its rounding.
inline bool is_float_sum(const Step& fold) { return fold.op == Op::Add && fold.type == Type::F32; }

// The size of the integer that holds any one item or partial result in a kernel.
int carrier_bytes(const Loop& loop);

// Whether the operand's offset, and its strides on all axes but `except`, are multiples of `bytes`.
bool is_aligned(const Operand& operand, int64_t bytes, std::span<const int> except);
// The widest access that serves a chunk of this size.
int64_t access_bytes(int64_t chunk_bytes);

// How an operand moves in runs of `run` items along `axis`.
Access access_along(const Loop& loop, int operand, int axis, int run);

// Whether runs of `run` items along `axis` suit an operand, though they may not be chunks. Those of
// a gather never are, if its offsets vary. Neighbouring threads' atomic stores must be neighbours.
bool takes_runs(const Loop& loop, int operand, int axis, int run, const DeviceLimits& limits);

// Whether an earlier load has most of the same items, which are then in the cache.
bool is_neighbour(const Loop& loop, const Operand& load);

// Whether an operand is large enough, beside the others, for its order to matter.
bool is_bulky(const Loop& loop, const Operand& operand);

// Whether it is bulky, and has an item for each element of a row.
bool streams(const Loop& loop, const Operand& operand);

}  // namespace strided::gpu
