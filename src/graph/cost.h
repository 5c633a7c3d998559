// Which regions are worth taking from MLX.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <utility>

#include "graph/summary.h"

namespace strided {

class CostRule {
 public:
  // Without a threshold of the user's, a small region is taken too if that saves launches.
  static constexpr int64_t kNoThreshold = -1;

  constexpr explicit CostRule(int64_t min_bytes) : min_bytes_(min_bytes) {}

  // Whether our kernel beats MLX's on this node alone, by more than lowering it costs.
  [[nodiscard]] bool is_large(const Summary& node) const {
    if (!counts_launches()) return std::cmp_greater_equal(node.bytes, min_bytes_);
    return node.bytes >= (node.on_gpu ? kLargeBytesOnGpu : kLargeBytesOnCpu);
  }

  // The most kernels that may stand in for a small region, whose `nodes` launch something in MLX.
  [[nodiscard]] int kernels_in_place_of(int nodes, int launches, bool on_gpu) const {
    const int to_save = on_gpu ? kLaunchesToSaveOnGpu : 1;
    return counts_launches() && nodes > 1 ? std::max(0, launches - to_save) : 0;
  }

 private:
  [[nodiscard]] bool counts_launches() const { return min_bytes_ == kNoThreshold; }

  // On an H100, such a region loses nothing even if its shape is new, as attention's is at each
  // token (the tiny chains of benchmarks/overhead.py).
  static constexpr int kLaunchesToSaveOnGpu = 4;
  // On a Zen 5, `exp` of this much takes half MLX's time, and `add` a microsecond more.
  static constexpr size_t kLargeBytesOnCpu = size_t{4} << 10;
  // An H100 moves this much in less time than its host takes to launch the kernel.
  static constexpr size_t kLargeBytesOnGpu = size_t{1} << 20;

  int64_t min_bytes_;
};

// The kernels that MLX launches for a node with this many inputs, at least.
constexpr int stock_launches(NodeKind kind, int inputs) {
  if (is_piecewise(kind)) return inputs;
  return writes_memory(kind) && kind != NodeKind::Contiguous ? 1 : 0;
}

}  // namespace strided
