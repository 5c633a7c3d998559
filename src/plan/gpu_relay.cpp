#include "plan/gpu_relay.h"

#include <algorithm>
#include <array>
#include <optional>

#include "plan/gpu_launch.h"
#include "plan/rewrite.h"
#include "plan/simplify.h"

namespace strided {
namespace {

// From benchmarks/sweep.py on an H100; none is measured on Metal.
constexpr double kTileCostWeight = 0.5;  // a tile's costs partly overlap its traffic
constexpr int kMaxMaps = 3;
// It bounds the time that planning takes.
constexpr size_t kMaxSplits = 6;

using Split = std::array<Loop, 2>;

struct Route {
  std::vector<Loop> maps;
  double cost;  // in bytes of a dense copy
};

double cost_of(const Loop& map, const DeviceLimits& limits) {
  return static_cast<double>(map.moved_bytes()) +
         (wants_tiles(map) ? kTileCostWeight * tile_cost(map, limits) : 0);
}

// Nothing unless the step's value fits a result's item, and the first map takes over some of the
// bulky loads and leaves some.
std::optional<Split> split_at(const Loop& map, int step) {
  Operand value = map.stores[0];
  value.type = map.body.steps[step].type;
  if (item_bytes(value.type) != item_bytes(map.stores[0].type)) return std::nullopt;
  Loop first = map;
  first.body.results = {step};
  first.stores = {value};
  first = rewrite(first);
  Loop second = rewrite(map, [&](int each, const std::vector<int>&, Editor& edit) {
    return each == step ? std::optional(edit.load(value)) : std::nullopt;
  });
  const auto has_own_load = [&](const Loop& one, const Loop& other) {
    return std::ranges::any_of(one.loads, [&](const Operand& load) {
      return load != value && is_bulky(map, load) && std::ranges::count(other.loads, load) == 0;
    });
  };
  if (!has_own_load(first, second) || !has_own_load(second, first)) return std::nullopt;
  return Split{std::move(first), std::move(second)};
}

// One for each way to share out the loads.
std::vector<Split> splits_of(const Loop& map) {
  std::vector<Split> splits;
  for (int step = 0; step < std::ssize(map.body.steps) && splits.size() < kMaxSplits; ++step) {
    std::optional<Split> split = split_at(map, step);
    if (!split) continue;
    const auto is_alike = [&](const Split& other) { return other[0].loads == (*split)[0].loads; };
    if (std::ranges::none_of(splits, is_alike)) splits.push_back(std::move(*split));
  }
  return splits;
}

// Only the first map can be split again, since the second reads the result.
Route cheapest_route(const Loop& map, const DeviceLimits& limits, int most_maps) {
  Route best{{map}, cost_of(map, limits)};
  const auto least_if_split = static_cast<double>(map.moved_bytes() + 2 * map.bytes(map.stores[0]));
  if (most_maps == 1 || best.cost <= least_if_split) return best;
  for (auto& [first, second] : splits_of(map)) {
    simplify(first);
    simplify(second);
    Route route = cheapest_route(first, limits, most_maps - 1);
    route.cost += cost_of(second, limits);
    route.maps.push_back(std::move(second));
    if (route.cost < best.cost) best = std::move(route);
  }
  return best;
}

}  // namespace

std::vector<Loop> relay(const Loop& map, const DeviceLimits& limits) {
  if (map.is_in_place() || map.stores.size() > 1 || map.loads.size() < 2 ||
      map.moved_bytes() < limits.min_bytes_to_relay) {
    return {map};
  }
  return cheapest_route(map, limits, kMaxMaps).maps;
}

}  // namespace strided
