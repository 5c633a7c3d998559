#include "cpu/plan/alternatives.h"

#include <algorithm>
#include <numeric>

#include "loop/simplify.h"

namespace strided::cpu {
namespace {

// These bound the time to plan.
constexpr size_t kMaxOrders = 8;
constexpr size_t kMaxSearchedOperands = 6;

// Axes, innermost first. Lanes run along the first.
using Order = std::vector<int>;

std::vector<Order> orders_of(const Loop& loop, const std::vector<Traversal>& accesses) {
  std::vector<Order> orders;
  const auto add = [&](Order order) {
    for (int axis = loop.rank() - 1; axis >= 0; --axis) {
      if (std::ranges::count(order, axis) == 0) order.push_back(axis);
    }
    const bool folds_columns = order[0] >= loop.kept_rank;
    std::ranges::stable_partition(
        order, [&](int axis) { return (axis >= loop.kept_rank) == folds_columns; });
    if (orders.size() < kMaxOrders && std::ranges::count(orders, order) == 0)
      orders.push_back(std::move(order));
  };
  for (const Traversal& access : accesses) {
    if (access.reuse == 1 || access.is_store) add(access.axes);
  }
  for (int axis = loop.rank() - 1; axis >= 0; --axis) {
    if (loop.extents[axis] >= kChunkItems) add({axis});
  }
  return orders;
}

}  // namespace

std::vector<Alternative> alternative_tilings(const Loop& loop, const TilingRequest& request) {
  const std::vector<Traversal> accesses = traversals_of(loop, request.streams);
  std::vector<Alternative> alternatives;
  for (Order& order : orders_of(loop, accesses)) {
    TilingRequest varied = request;
    varied.folds_columns = order[0] >= loop.kept_rank;
    std::ranges::reverse(order);
    std::ranges::stable_partition(order, [&](int axis) { return axis < loop.kept_rank; });
    Loop ordered = loop;
    select_axes(ordered, order);
    for (const bool searches_runs : {false, true}) {
      if (searches_runs && accesses.size() > kMaxSearchedOperands) break;
      varied.searches_runs = searches_runs;
      alternatives.push_back({ordered, choose_tiling(ordered, varied)});
    }
  }
  return alternatives;
}

}  // namespace strided::cpu
