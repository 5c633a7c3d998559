// Ranks match their collectives by order alone, and MLX orders independent nodes by the shape of
// the graph. Lowering changes that shape by sizes, which ranks need not share. So the order is
// read before lowering, and made into edges.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "fuse/walk.h"

namespace strided {

// Of a pending node. Sends and receives count too.
bool is_collective(const mx::array& node);

// A copy of a node shares its primitive, so the order holds for copies of the graph too.
using CollectiveOrder = std::vector<std::shared_ptr<mx::Primitive>>;

// As `mx.eval` of all the results would, if `mx.compile` had this trace.
CollectiveOrder order_when_compiled(ArrayRefs results);

// Makes each collective wait for the one before it on its stream.
void chain_collectives(const CollectiveOrder& order, ArrayRefs roots, const Walk::Rules& rules);

// Makes each result wait for every collective. Otherwise, which of them it sets off would depend
// on the results that it shares a kernel with.
void wait_for_collectives(std::span<mx::array* const> results, ArrayRefs stops);

// Keeps the order in which `mx.eval` of the roots would run a live graph's collectives.
class LiveCollectives {
 public:
  LiveCollectives(ArrayRefs roots, Walk::Rules rules) : roots_(roots), rules_(std::move(rules)) {}

  // Call it before the graph changes. Only the first call reads, and none does under a transform,
  // whose tape expects the edges to stay.
  void read_order();

  // Chains what has been read, once. Returns whether the graph has changed.
  bool chain();
  bool chain_if_any(const Walk& walk);

  [[nodiscard]] bool any() const { return order_ && !order_->empty(); }

 private:
  ArrayRefs roots_;
  Walk::Rules rules_;
  std::optional<CollectiveOrder> order_;
  bool is_chained_ = false;
};

}  // namespace strided
