// Plans for a GPU. The structs in metal/ say what the sizes and the arguments mean.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "plan/device_limits.h"
#include "plan/kernel_kind.h"
#include "plan/loop.h"
#include "plan/shares.h"

namespace strided {

// How a kernel moves a run of one operand's items.
struct Access {
  // Above 0: `ways` operands, of which this is number `way`, make one aligned dense chunk that
  // starts at the leader's item. At 0, items move one by one.
  int ways = 0;
  int way = 0;
  int leader = 0;
  bool repeated = false;     // a run is one item
  bool scalar = false;       // the operand is one item
  bool misaligned = false;   // items are read byte by byte
  bool reads_ahead = false;  // the cache should also fetch the bytes around
  // Tiles.
  int stage = -1;  // none: used straight in device memory
  int chunk_bytes = 1;
  bool ragged = false;  // runs may start or end inside a chunk
  int copy_rank = 1;
  // Reductions.
  bool runs_across = false;  // a run holds one item from each of a thread's rows
  int first_pass = 0;        // that needs the load; 0 if it has one item for each row
};

// The files of metal/ that hold a whole kernel.
enum class Skeleton : uint8_t { Rows, Tiles, Reduce, TileFolds };

// The arguments start with each operand's origin. Then each scalar load has whether its value is
// given, and the two halves of that. The planner gives none.
inline constexpr int kScalarWords = 3;

struct GpuLaunch {
  Skeleton skeleton{};
  Loop loop;
  // With the loop's body and types, these four decide the kernel's text. None holds an extent.
  bool wide = false;
  std::vector<Access> access;
  std::vector<std::pair<std::string_view, int>> sizes;
  int shared_bytes = 0;

  Dims bound_offsets;               // where each operand's buffer is bound, in bytes
  std::vector<uint64_t> arguments;  // each as wide as an index
  std::array<int64_t, 3> groups{1, 1, 1};
  std::array<int, 2> threads{1, 1};
  int64_t rounds = 1;  // batches or tiles that a threadgroup folds, one after another
  std::string detail;

  [[nodiscard]] int scalar_count() const {
    return static_cast<int>(std::ranges::count(access, true, &Access::scalar));
  }
  [[nodiscard]] int64_t argument_bytes() const { return std::ssize(arguments) * (wide ? 8 : 4); }
};

struct GpuPlan {
  KernelKind kind{};
  std::vector<GpuLaunch> launches;
  int64_t scratch_bytes = 0;
  int64_t relayed_bytes = 0;

  [[nodiscard]] PlanSummary summary() const;
};

// A kernel compensates its rounding.
inline bool is_float_sum(const Step& fold) { return fold.op == Op::Add && fold.type == Type::F32; }

// The size of the integer that holds any one item or partial result in a kernel.
int carrier_bytes(const Loop& loop);

// `loop` is simplified. Throws std::invalid_argument if its arguments cannot fit the device.
GpuPlan plan_for_gpu(const Loop& loop, const DeviceLimits& limits, const Overrides& overrides);

}  // namespace strided
