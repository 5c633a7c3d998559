// Derivatives and batching of a region, by MLX's own rules: the region is replayed as stock nodes,
// and each node's rule is called in turn. A nested mx::vjp or mx::jvp would silently lose the
// gradient of an outer transform.
#pragma once

#include <functional>
#include <optional>
#include <utility>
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

// Through the nodes that `build` makes for one example. They must be fresh.
std::pair<Arrays, std::vector<int>> vmap_of(const std::function<mx::array(const Arrays&)>& build,
                                            const Arrays& inputs, const std::vector<int>& axes,
                                            const mx::Stream& stream);

// Once the replayed graph is gone, what a transform made is all that is fresh.
Arrays lowered(Arrays arrays);

}  // namespace strided
