// Plans for a GPU. The structs in metal/ say what the sizes and the arguments mean.
#pragma once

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
  bool repeated = false;    // a run is one item
  bool scalar = false;      // the operand is one item
  bool misaligned = false;  // items are read byte by byte
  // Tiles.
  int stage = -1;  // none: read straight from device memory
  int stage_run = 1;
  bool swizzled = false;
  int tile_start_bytes = 0;
  // Reductions.
  bool runs_across = false;  // a run holds one item from each of a thread's rows
  int first_pass = 0;        // that needs the load; 0 if it has one item for each row
};

// The files of metal/ that hold a whole kernel.
enum class Skeleton : uint8_t { Rows, Tiles, Reduce, TileFolds };

struct GpuLaunch {
  Skeleton skeleton{};
  Loop loop;
  // With the loop's body and types, these three decide the kernel's text. None holds an extent.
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

  [[nodiscard]] int64_t argument_bytes() const { return std::ssize(arguments) * (wide ? 8 : 4); }
};

struct GpuPlan {
  KernelKind kind{};
  std::vector<GpuLaunch> launches;
  int64_t scratch_bytes = 0;

  [[nodiscard]] PlanSummary summary() const;
};

// The size of the integer that holds any one item or partial result in a kernel.
int carrier_bytes(const Loop& loop);

// `loop` is simplified. Throws std::invalid_argument if its arguments cannot fit the device.
GpuPlan plan_for_gpu(const Loop& loop, const DeviceLimits& limits, const Overrides& overrides);

}  // namespace strided
