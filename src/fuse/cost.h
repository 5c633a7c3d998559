// Which regions are worth taking from MLX.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <utility>

#include "fuse/summary.h"

namespace strided {

// What MLX would do for some nodes.
struct Tally {
  int launches = 0;
  int launching_nodes = 0;
  bool on_gpu = false;
  bool has_reason = false;  // one node is reason enough to take them all
};

class CostRule {
 public:
  // Without a threshold of the user's, a small region is taken too if that saves launches.
  static constexpr int64_t kNoThreshold = -1;
  static constexpr size_t kAnyNumber = std::numeric_limits<size_t>::max();

  // What is lowered only once need save no launch to pay for that.
  constexpr explicit CostRule(int64_t min_bytes, bool lowers_once = false)
      : min_bytes_(min_bytes), lowers_once_(lowers_once) {}

  [[nodiscard]] bool lowers_once() const { return lowers_once_; }

  // Whether our kernel beats MLX's on this node alone, by more than lowering it costs.
  [[nodiscard]] bool is_large(const Summary& node) const {
    if (min_bytes_ != kNoThreshold) return std::cmp_greater_equal(node.bytes, min_bytes_);
    return node.bytes >= (node.on_gpu ? kLargeBytesOnGpu : kLargeBytesOnCpu);
  }

  // Opening takes the host as long as a few launches do.
  [[nodiscard]] bool opens(const Summary& node) const {
    if (node.opening != Summary::FastOp) return node.opening == Summary::LongScan;
    if (min_bytes_ != kNoThreshold) return is_large(node);
    return lowers_once_ || node.bytes >= kBytesToOpen;
  }

  void add(Tally& tally, const Summary& node, int inputs) const {
    const NodeKind kind = node.meaning.kind;
    if (node.form == Summary::Lowered || node.unsafe_in_mlx ||
        (kind >= NodeKind::Reshape && is_large(node))) {
      tally.has_reason = true;
    }
    if (!writes_memory(kind) || kind == NodeKind::Contiguous) return;
    tally.launches += updates(kind) ? 2 : is_piecewise(kind) ? inputs : 1;
    ++tally.launching_nodes;
    tally.on_gpu = node.on_gpu;
  }

  // The most kernels that the nodes may become and still gain. With none, they are left to MLX.
  [[nodiscard]] size_t most_kernels(const Tally& tally) const {
    if (tally.has_reason) return kAnyNumber;
    if (lowers_once_ && min_bytes_ == kNoThreshold) return tally.launches;
    if (tally.launching_nodes < 2 || min_bytes_ != kNoThreshold) return 0;
    return std::max(0, tally.launches - (tally.on_gpu ? kLaunchesToSaveOnGpu : 1));
  }

 private:
  // On a Zen 5, `exp` of this much takes half MLX's time, and `add` a microsecond more.
  static constexpr size_t kLargeBytesOnCpu = size_t{4} << 10;
  // An H100 moves this much in less time than its host takes to launch the kernel.
  static constexpr size_t kLargeBytesOnGpu = size_t{1} << 20;
  static constexpr size_t kBytesToOpen = size_t{32} << 20;
  // On an H100, such a region loses nothing even if its shape is new, as attention's is at each
  // token (the tiny chains of benchmarks/overhead.py).
  static constexpr int kLaunchesToSaveOnGpu = 4;

  int64_t min_bytes_;
  bool lowers_once_;
};

}  // namespace strided
