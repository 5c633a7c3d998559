// How a region runs on inputs with given strides: where its result lies, and its kernels.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "cpu/kernel.h"
#include "gpu/kernel.h"
#include "loop/bind.h"
#include "mlx/array.h"
#include "mlx/stream.h"

namespace strided {

namespace mx = mlx::core;

// All that the plan of a region depends on.
struct PlanKey {
  int gpu_index = -1;
  int forced_map_kind = -1;
  bool wide_indices = false;
  int limits_version = 0;
  int threads = 0;
  bool result_may_alias = false;
  std::vector<Layout> inputs;

  // In place, so that its memory is reused. Throws if an input reaches outside its buffer.
  void write(const Region& region, std::span<const mx::array> arrays, size_t holders,
             const mx::Stream& stream);
  bool operator==(const PlanKey&) const = default;
};

struct RegionPlan {
  RegionPlan(const Region& region, const Programs& programs, const PlanKey& key,
             const mx::Stream& stream);

  struct Result : BoundResult {
    mx::Strides strides;
    mx::array::Flags flags;
  };
  std::vector<Result> results;
  bool needs_whole_words = false;  // in a result's buffer
  size_t nodes;                    // of MLX, that it stands for
  std::vector<KernelKind> kinds;
  std::vector<std::shared_ptr<const cpu::Kernel>> cpu_kernels;
  std::vector<gpu::Kernel> gpu_kernels;
};

// What a plan would do with one of the region's loops. Nothing is compiled.
PlanSummary summarize_loop(const Region& region, const Loop& loop, const mx::Stream& stream);

// Where a plan's offsets into a buffer count from. A GPU's plan depends on their alignment, so it
// counts from the sector in which the buffer starts. The CPU's does not, so it counts from the
// first input in the buffer and serves wherever that lies.
int64_t origin_of(const mx::array& first_in_buffer, const mx::Stream& stream);

// Whether a buffer of this size may back the region's result without holding much more memory.
bool may_alias(const Region& region, size_t buffer_bytes);

}  // namespace strided
