// Derivatives and batching of a region, by MLX's own rules: the region is replayed as stock nodes,
// and each node's rule is called in turn. A nested mx::vjp or mx::jvp would silently lose the
// gradient of an outer transform.
#pragma once

#include <optional>
#include <vector>

#include "host/nodes.h"
#include "mlx/stream.h"

namespace strided {

// A pending node whose value another array has.
struct Computed {
  mx::array node;
  mx::array value;
};

// Through the stock nodes between `primals` and `root`.
Arrays vjp_of(const mx::array& root, const Arrays& primals, const mx::array& cotangent,
              const std::vector<int>& argnums, const mx::Stream& stream,
              const std::optional<Computed>& computed = {});
mx::array jvp_of(const mx::array& root, const Arrays& primals, const Arrays& tangents,
                 const std::vector<int>& argnums, const mx::Stream& stream);

}  // namespace strided
