#include "fuse/shared_kernels.h"

#include <algorithm>
#include <optional>
#include <unordered_map>

#include "fuse/primitive.h"

namespace strided {
namespace {

constexpr size_t kMaxResults = 8;
// In nodes. A result that is made long before its use adds to the peak memory, unless it is small
// beside what the kernel reads.
constexpr int kMaxDistance = 64;
constexpr double kMinMovedOverSmallResult = 16;
// These two keep the time linear in the size of the graph.
constexpr size_t kReadersTried = 4;
constexpr int kMaxSearched = 4096;

double moved_bytes(const Executable& executable) {
  const Part& part = executable.program().parts[0];
  double bytes = 0;
  for (const Load& load : part.loads) {
    double items = load.input == kCoordinate ? 0 : 1;
    for (size_t axis = 0; axis < part.extents.size(); ++axis) {
      if (load.place.moves[axis].step != 0) items *= static_cast<double>(part.extents[axis]);
    }
    bytes += items * item_bytes(load.type);
  }
  for (const int result : executable.region.results())
    bytes += static_cast<double>(executable.region.nodes()[result].bytes());
  return bytes;
}

bool is_one_loop(const Executable& executable) {
  return executable.obstacles() == nullptr && executable.program().parts.size() == 1 &&
         executable.program().parts[0].stores.size() == executable.region.results().size();
}

// The results of a region share one layout, so none may need its own, or be a view or a broadcast.
bool can_share(const Executable& executable) {
  const Region& region = executable.region;
  if (!is_one_loop(executable) || executable.program().reshaped || region.results().size() > 1 ||
      region.has(NodeKind::Contiguous) ||
      std::ranges::none_of(region.nodes(), writes_memory, &Node::kind)) {
    return false;
  }
  const Part& part = executable.program().parts[0];
  for (size_t axis = 0; axis < part.extents.size(); ++axis) {
    const auto moves = [&](const Load& load) { return load.place.moves[axis].step != 0; };
    if (std::ranges::none_of(part.loads, moves)) return false;
  }
  return true;
}

// Nodes are known by their position, inputs first.
struct Group {
  std::vector<int> members;  // ascending
  std::vector<int> results;
  Arrays inputs;
  std::vector<Boundary> boundaries;
  std::shared_ptr<const Executable> executable;  // null if the node shares no kernel
};

class Joiner {
 public:
  Joiner(std::span<mx::array* const> roots, ArrayRefs stops) : roots_(roots) {
    Walk walk;
    walk.run(roots, {.stops = stops});
    for (auto vertex = walk.order.rbegin(); vertex != walk.order.rend(); ++vertex) {
      const mx::array& node = *walk.vertices[*vertex].array;
      if (positions_.find(node.id()) != IdMap::kAbsent) continue;
      // Siblings run together, so they are one node.
      for (const mx::array& output : node.outputs()) positions_.insert(output.id(), count());
      nodes_.push_back(node);
    }
    users_.resize(count());
    for (int node = 0; node < count(); ++node) {
      for (const mx::array& input : nodes_[node].inputs()) {
        const int maker = positions_.find(input.id());
        if (maker != IdMap::kAbsent) users_[maker].push_back(node);
      }
      group_of_.push_back(node);
      Group& group = groups_.emplace_back(Group{.members = {node}});
      const Strided* own = Strided::of(nodes_[node]);
      if (own != nullptr && can_share(own->executable()))
        group.executable = Executable::get(own->region().code());
    }
    is_root_.resize(count());
    for (const mx::array* root : roots) {
      if (const int node = positions_.find(root->id()); node != IdMap::kAbsent)
        is_root_[node] = true;
    }
  }

  // Each node tries the makers of its inputs, and then their other readers.
  void join_all() {
    std::unordered_map<std::uintptr_t, std::vector<int>> readers;
    for (int node = 0; node < count(); ++node) {
      if (!groups_[node].executable) continue;
      for (const mx::array& input : nodes_[node].inputs()) {
        const int maker = positions_.find(input.id());
        if (maker != IdMap::kAbsent) try_to_join(maker, node);
      }
      for (const mx::array& input : nodes_[node].inputs()) {
        // A folded constant may be a broadcast, which is no reason to join its readers.
        const size_t items =
            input.status() == mx::array::unscheduled ? input.size() : input.data_size();
        if (std::min(items, input.size()) < nodes_[node].size()) continue;
        std::vector<int>& earlier = readers[input.id()];
        for (const int other : std::span(earlier).last(std::min(earlier.size(), kReadersTried)))
          try_to_join(other, node);
        earlier.push_back(node);
      }
    }
  }

  void rewrite() {
    std::unordered_map<std::uintptr_t, mx::array> replacements;
    for (Group& group : groups_) {
      if (group.members.size() < 2) continue;
      const mx::array first = nodes_[group.members[0]];
      std::vector<mx::Dtype> dtypes;
      for (const int result : group.results) dtypes.push_back(nodes_[result].dtype());
      const Arrays results = mx::array::make_arrays(
          std::vector(dtypes.size(), first.shape()), dtypes,
          std::make_shared<Strided>(first.primitive().stream(), group.executable, group.boundaries),
          group.inputs);
      for (size_t i = 0; i < results.size(); ++i)
        replacements.emplace(nodes_[group.results[i]].id(), results[i]);
      nodes_.push_back(results[0]);
    }
    const auto redirect = [&](mx::array& slot) {
      const auto found = replacements.find(slot.id());
      if (found != replacements.end()) slot = found->second;
    };
    for (const mx::array& node : nodes_) {
      for (mx::array& output : node.outputs()) std::ranges::for_each(output.inputs(), redirect);
    }
    for (mx::array* root : roots_) redirect(*root);
  }

 private:
  [[nodiscard]] int count() const { return static_cast<int>(nodes_.size()); }

  // No node after `newest` is in a group yet.
  void try_to_join(int other, int newest) {
    const int a = group_of_[other];
    const int b = group_of_[newest];
    if (a == b || !groups_[a].executable || nodes_[other].shape() != nodes_[newest].shape() ||
        nodes_[other].primitive().stream() != nodes_[newest].primitive().stream()) {
      return;
    }
    const double apart = moved_bytes(*groups_[a].executable) + moved_bytes(*groups_[b].executable);
    const bool is_small = static_cast<double>(nodes_[other].nbytes() + nodes_[newest].nbytes()) *
                              kMinMovedOverSmallResult <=
                          apart;
    if (!is_small && newest - groups_[a].members[0] > kMaxDistance) return;
    if (may_reach_by_others(a, b, newest) || may_reach_by_others(b, a, newest)) return;
    Group joined = write(a, b);
    if (joined.results.size() > kMaxResults || !is_one_loop(*joined.executable) ||
        moved_bytes(*joined.executable) >= apart) {
      return;
    }
    for (const int member : joined.members) group_of_[member] = a;
    groups_[a] = std::move(joined);
    groups_[b] = {};
  }

  // Whether something between the groups needs one and is needed by the other.
  [[nodiscard]] bool may_reach_by_others(int from, int to, int newest) const {
    IdMap seen;
    std::vector<int> pending{from};
    for (int searched = 0; !pending.empty(); ++searched) {
      const int group = pending.back();
      pending.pop_back();
      for (const int member : groups_[group].members) {
        for (const int user : users_[member]) {
          const int next = group_of_[user];
          if (user > newest || next == group || (next == to && group == from)) continue;
          if (next == to || searched == kMaxSearched) return true;
          if (seen.find(nodes_[next].id()) != IdMap::kAbsent) continue;
          seen.insert(nodes_[next].id(), next);
          pending.push_back(next);
        }
      }
    }
    return false;
  }

  // The members' regions, one after another. A member that only the others use is not stored.
  [[nodiscard]] Group write(int a, int b) const {
    Group group;
    std::ranges::merge(groups_[a].members, groups_[b].members, std::back_inserter(group.members));
    RegionCode code;
    int32_t written = 0;
    std::unordered_map<std::uintptr_t, int32_t> numbers;  // of the inputs' and the members' nodes
    std::vector<int32_t> results;
    for (const int member : group.members) {
      const Strided& own = *Strided::of(nodes_[member]);
      std::vector<int32_t> renamed;
      for (Node node : own.region().nodes()) {
        std::vector<int32_t> args;
        for (const int arg : node.args) args.push_back(renamed[arg]);
        node.args = args;
        const auto next_input = static_cast<int32_t>(group.inputs.size());
        if (node.kind == NodeKind::Input) {
          const mx::array& input = nodes_[member].inputs()[node.params[0]];
          if (const auto [known, is_new] = numbers.try_emplace(input.id(), written); !is_new) {
            renamed.push_back(known->second);
            continue;
          }
          group.inputs.push_back(input);
          group.boundaries.push_back(own.boundaries()[node.params[0]]);
          node.params = {&next_input, 1};
        }
        append(code, node);
        renamed.push_back(written++);
      }
      numbers[nodes_[member].id()] = renamed.back();
      const auto is_outside = [&](int user) {
        return group_of_[user] != a && group_of_[user] != b;
      };
      if (!is_root_[member] && std::ranges::none_of(users_[member], is_outside)) continue;
      group.results.push_back(member);
      results.push_back(renamed.back());
    }
    const mx::array& first = nodes_[group.results[0]];
    if (results.size() > 1)
      append(code, {NodeKind::Results, {}, to_dtype(first.dtype()), results, shape_of(first), {}});
    group.executable = Executable::get(code);
    return group;
  }

  std::span<mx::array* const> roots_;
  Arrays nodes_;
  IdMap positions_;
  std::vector<std::vector<int>> users_;
  std::vector<bool> is_root_;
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
