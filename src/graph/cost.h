// Which regions are worth taking from MLX.
#pragma once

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

  [[nodiscard]] bool counts_launches() const { return min_bytes_ == kNoThreshold; }

 private:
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
