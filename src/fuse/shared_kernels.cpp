#include "fuse/shared_kernels.h"

#include <algorithm>
#include <optional>
#include <unordered_map>
#include <utility>

#include "fuse/batching.h"
#include "fuse/run_order.h"
#include "fuse/splice.h"

namespace strided {
namespace {

constexpr size_t kMaxResults = 8;
// In nodes. A result that is made long before its use adds to the peak memory, unless it is small
// beside what the kernel reads.
constexpr int kMaxDistance = 64;
constexpr int64_t kMinItemsOverSmallResult = 16;
// These two keep the time linear in the size of the graph.
constexpr size_t kReadersTried = 6;
constexpr int kMaxSearched = 4096;

using Shape = std::vector<int32_t>;

bool is_one_loop(const Executable& executable) {
  return executable.obstacles() == nullptr && executable.program().parts.size() == 1 &&
         executable.program().parts[0].stores.size() == executable.region.results().size();
}

// No result of such a region may need a layout of its own, or be a view or a broadcast.
bool can_share(const Executable& executable) {
  const Region& region = executable.region;
  if (!is_one_loop(executable) || region.results().size() > 1 || region.has(NodeKind::Contiguous) ||
      std::ranges::none_of(region.nodes(), writes_memory, &Node::kind)) {
    return false;
  }
  const Part& part = executable.program().parts[0];
  for (size_t axis = 0; axis < part.extents.size(); ++axis) {
    const auto moves = [&](const Load& load) {
      return has_axis(load.place.axes(), static_cast<int>(axis));
    };
    if (std::ranges::none_of(part.loads, moves)) return false;
  }
  return true;
}

// As in a global norm. Taking in one of those reductions would keep it out of their batch.
bool adds_up_a_batch(const mx::array& node) {
  const auto is_total = [](const mx::array& input) {
    const Strided* own = is_pending(input) && input.size() == 1 ? Strided::of(input) : nullptr;
    return own != nullptr && reduces(own->region().root().kind);
  };
  return std::cmp_greater_equal(std::ranges::count_if(node.inputs(), is_total), kMinBatchMembers);
}

// The shape that holds one item for each of a region's rows, where `loop_shape` holds one for each
// item that it folds. Nothing if an axis of that shape is partly folded.
std::optional<Shape> shape_of_rows(const Region& region, const Shape& loop_shape) {
  const std::vector<Node>& nodes = region.nodes();
  const auto fold = std::find_if(nodes.rbegin(), nodes.rend(), [](const Node& node) {
    return reduces(node.kind) && !keeps_rows(node.kind);
  });
  if (fold == nodes.rend() || fold->size() != region.root().size()) return std::nullopt;
  const Words folded_shape = nodes[fold->args[0]].shape;
  Shape rows;
  int axis = 0;
  int64_t wanted = 1;   // items, in the loop's axes so far
  int64_t covered = 1;  // in the reduction's axes before `axis`
  for (const int32_t extent : loop_shape) {
    std::array<bool, 2> spans{covered > wanted && fold->shape[axis - 1] != 1,
                              covered > wanted && fold->shape[axis - 1] == 1};  // kept, folded
    for (wanted *= extent; covered < wanted && axis < fold->rank(); ++axis) {
      covered *= folded_shape[axis];
      if (folded_shape[axis] != 1) spans[fold->shape[axis] == 1 ? 1 : 0] = true;
    }
    if (spans[0] && spans[1]) return std::nullopt;
    rows.push_back(spans[1] ? 1 : extent);
  }
  const int64_t count = volume(Dims(rows.begin(), rows.end()));
  return count == fold->size() ? std::optional(rows) : std::nullopt;
}

// Nodes are known by their position.
struct Group {
  std::vector<int> members;  // ascending
  std::vector<int> results;
  Splice splice;
  double cost = 0;
  int64_t items = 0;  // of its loop; 0 if the node shares no kernel
};

class Joiner {
 public:
  Joiner(std::span<mx::array* const> roots, ArrayRefs stops)
      : roots_(roots), order_(roots, {.stops = stops}), last_search_(order_.size()) {
    for (int node = 0; node < order_.size(); ++node) {
      group_of_.push_back(node);
      Group& group = groups_.emplace_back(Group{.members = {node}, .results = {node}});
      const Strided* own = Strided::of(array(node));
      if (own == nullptr || !can_share(own->executable()) || adds_up_a_batch(array(node))) continue;
      group.cost = own->executable().cost(stream(node));
      group.items = volume(own->executable().program().parts[0].extents);
    }
  }

  // Each node tries the makers of its inputs, and then their other readers.
  void join_all() {
    std::unordered_map<std::uintptr_t, std::vector<int>> readers;
    for (int node = 0; node < order_.size(); ++node) {
      if (groups_[node].items == 0) continue;
      for (const mx::array& input : array(node).inputs()) {
        const int maker = order_.maker_of(input);
        if (maker != RunOrder::kOutside) try_to_join(maker, node);
      }
      const auto try_others = [&](std::uintptr_t kind) {
        std::vector<int>& earlier = readers[kind];
        for (const int other : std::span(earlier).last(std::min(earlier.size(), kReadersTried)))
          try_to_join(other, node);
        earlier.push_back(node);
      };
      // A scalar's kernel costs only its launch, so any other will do.
      if (groups_[group_of_[node]].items == 1) try_others(0);
      for (const mx::array& input : array(node).inputs()) {
        // A folded constant may be a broadcast, which is no reason to join its readers.
        const size_t items =
            input.status() == mx::array::unscheduled ? input.size() : input.data_size();
        if (std::min(items, input.size()) >= array(node).size()) try_others(input.id());
      }
    }
  }

  void rewrite() {
    Replacements replacements;
    Arrays nodes;
    for (const Group& group : groups_) {
      if (group.members.size() == 1) nodes.push_back(array(group.members[0]));
      if (group.members.size() < 2) continue;
      std::vector<mx::Shape> shapes;
      std::vector<mx::Dtype> dtypes;
      for (const int result : group.results) {
        shapes.push_back(array(result).shape());
        dtypes.push_back(array(result).dtype());
      }
      const Arrays results = mx::array::make_arrays(
          shapes, dtypes, group.splice.primitive(stream(group.members[0])), group.splice.inputs());
      for (size_t i = 0; i < results.size(); ++i)
        replacements.emplace(array(group.results[i]).id(), results[i]);
      nodes.push_back(results[0]);
    }
    redirect(replacements, nodes, roots_);
  }

 private:
  [[nodiscard]] const mx::array& array(int node) const { return order_[node].node; }
  [[nodiscard]] const mx::Stream& stream(int node) const {
    return array(node).primitive().stream();
  }

  // No node after `newest` is in a group yet.
  void try_to_join(int other, int newest) {
    const int a = group_of_[other];
    const int b = group_of_[newest];
    // Steps on a reduction's rows run in its loop.
    const auto is_on_rows_of = [&](const Group& steps, const Group& rows) {
      return std::ranges::any_of(rows.results, [&](int result) {
        return std::cmp_equal(array(result).size(), steps.items);
      });
    };
    if (a == b || groups_[a].items == 0 || stream(other) != stream(newest) ||
        (groups_[a].items != groups_[b].items && !is_on_rows_of(groups_[a], groups_[b]) &&
         !is_on_rows_of(groups_[b], groups_[a])) ||
        is_too_far(groups_[a], groups_[b]) || may_reach_by_others(a, b, newest) ||
        may_reach_by_others(b, a, newest)) {
      return;
    }
    std::optional<Group> joined = write(a, b);
    if (!joined || joined->cost >= groups_[a].cost + groups_[b].cost) return;
    for (const int member : joined->members) group_of_[member] = a;
    groups_[a] = std::move(*joined);
    groups_[b] = {};
  }

  // The kernel runs where the first of them would.
  [[nodiscard]] bool is_too_far(const Group& a, const Group& b) const {
    const int first = std::min(a.members[0], b.members[0]);
    const int64_t items = std::max(a.items, b.items);
    const auto is_early = [&](int result) {
      return result - first > kMaxDistance && !order_[result].is_kept &&
             std::cmp_greater(array(result).size() * kMinItemsOverSmallResult, items);
    };
    return std::ranges::any_of(a.results, is_early) || std::ranges::any_of(b.results, is_early);
  }

  // Whether something between the groups needs one and is needed by the other.
  [[nodiscard]] bool may_reach_by_others(int from, int to, int newest) {
    ++searches_;
    std::vector<int> pending{from};
    for (int searched = 0; !pending.empty(); ++searched) {
      const int group = pending.back();
      pending.pop_back();
      for (const int member : groups_[group].members) {
        for (const int user : order_[member].users) {
          if (user > newest) break;
          const int next = group_of_[user];
          if (next == group || (next == to && group == from)) continue;
          if (next == to || searched == kMaxSearched) return true;
          if (std::exchange(last_search_[next], searches_) != searches_) pending.push_back(next);
        }
      }
    }
    return false;
  }

  // A member that only the others use is not stored. Nothing if they do not make one loop.
  [[nodiscard]] std::optional<Group> write(int a, int b) const {
    Group group{.items = std::max(groups_[a].items, groups_[b].items)};
    std::ranges::merge(groups_[a].members, groups_[b].members, std::back_inserter(group.members));
    const auto is_outside = [&](int user) { return group_of_[user] != a && group_of_[user] != b; };
    for (const int member : group.members) {
      group.splice.add(array(member));
      if (order_[member].is_kept || std::ranges::any_of(order_[member].users, is_outside))
        group.results.push_back(member);
    }
    if (group.results.size() > kMaxResults || !keep_results(group)) return std::nullopt;
    const auto executable = group.splice.executable();
    if (!is_one_loop(*executable)) return std::nullopt;
    group.cost = executable->cost(stream(group.members[0]));
    return group;
  }

  // The loop has the shape of the largest result, before any final reshape.
  bool keep_results(Group& group) const {
    const auto stored_shape = [&](int node) -> const Dims& {
      return Strided::of(array(node))->executable().program().store_shape;
    };
    std::ranges::stable_sort(group.results, std::greater{}, [&](int node) {
      return std::pair(array(node).size(), stored_shape(node).size());
    });
    const int largest = group.results[0];
    const Shape loop_shape(stored_shape(largest).begin(), stored_shape(largest).end());
    for (const int result : group.results) {
      std::optional<Shape> shape = loop_shape;
      if (array(result).size() != array(largest).size()) shape = rows_of(group, result, loop_shape);
      if (!shape) return false;
      group.splice.keep(array(result), *shape);
    }
    return true;
  }

  [[nodiscard]] std::optional<Shape> rows_of(const Group& group, int result,
                                             const Shape& loop_shape) const {
    for (const int member : group.members) {
      if (array(member).size() != array(result).size()) continue;
      if (auto rows = shape_of_rows(Strided::of(array(member))->region(), loop_shape)) return rows;
    }
    return std::nullopt;
  }

  std::span<mx::array* const> roots_;
  RunOrder order_;
  std::vector<int> last_search_;  // that met each group
  int searches_ = 0;
  std::vector<int> group_of_;
  std::vector<Group> groups_;
};

}  // namespace

void share_kernels(std::span<mx::array* const> roots, ArrayRefs stops) {
  Joiner joiner(roots, stops);
  joiner.join_all();
  joiner.rewrite();
}

}  // namespace strided
