#include "graph/regions.h"

#include <algorithm>
#include <functional>
#include <optional>
#include <utility>

#include "graph/internals.h"
#include "graph/nodes.h"
#include "graph/primitive.h"
#include "graph/settings.h"
#include "mlx/ops.h"

namespace strided {
namespace {

// A region stops growing here, so that it seldom has to be cut back. Each piece of a
// concatenation is its own loop, and brings its own allowance.
constexpr int kMaxNodes = 128;
constexpr int kNodesForEachPiece = 8;
// Only this many nodes bring one: each link of a long chain would otherwise take in all the rest.
constexpr int kMaxAllowances = 16;
constexpr int kMaxInputs = kMaxOperands - 2;
// Inputs this far apart are not checked for being one array, which keeps lowering linear.
constexpr ptrdiff_t kInputsCompared = 64;
constexpr size_t kLookAhead = 24;  // nodes

struct State {
  std::optional<Meaning> meaning;  // of a Strided node: its root's
  const Strided* strided = nullptr;
  int position = 0;  // in the walk's order
  bool classified = false;
  bool taken = false;
  bool wants_row_major = false;
  int cut_for_root = -1;
  // The rest hold for one attempt at growing a region.
  int attempt = -1;
  int references = 0;
  bool member = false;
  Boundary boundary{};
  int node = 0;
};

class Lowering {
 public:
  void run(Walk& walk, int64_t min_bytes, bool row_major) {
    walk_ = &walk;
    min_bytes_ = min_bytes;
    attempt_ = 0;
    states_.assign(walk.vertices.size(), {});
    for (int position = 0; position < std::ssize(walk.order); ++position) {
      states_[walk.order[position]].position = position;
    }
    for (const int root : walk.root_vertices) {
      if (root != Walk::kLeaf) states_[root].wants_row_major = row_major;
    }
    for (size_t position = 0; position < walk.order.size(); ++position) {
      prefetch_after(position);
      const int vertex = walk.order[position];
      if (!states_[vertex].taken && may_be_root(classify(vertex))) lower_from(vertex);
    }
  }

  [[nodiscard]] bool still_wants_row_major(int vertex) const {
    return states_[vertex].wants_row_major;
  }

 private:
  [[nodiscard]] const mx::array& array(int vertex) const { return *walk_->vertices[vertex].array; }

  void prefetch_after(size_t position) const {
    const std::vector<int>& order = walk_->order;
    if (position + 2 * kLookAhead >= order.size()) return;
    const Walk::Vertex& far = walk_->vertices[order[position + 2 * kLookAhead]];
    prefetch_node(far.id);
    __builtin_prefetch(far.array);
    const int near = order[position + kLookAhead];
    if (states_[near].taken) return;  // and perhaps freed
    __builtin_prefetch(&array(near).primitive());
    for (const mx::array& input : array(near).inputs()) prefetch_node(input.id());
  }

  // Each node is read when it is first needed, and rewritten while it is still in the cache.
  State& classify(int vertex) {
    State& state = states_[vertex];
    if (std::exchange(state.classified, true)) return state;
    state.strided = Strided::of(array(vertex));
    state.meaning = state.strided != nullptr ? Meaning{state.strided->region().root().kind}
                                             : meaning_of(array(vertex));
    return state;
  }

  // mx::vjp looks for a StopGradient among the outputs, so one is never replaced.
  static bool may_be_root(const State& state) {
    return state.meaning && state.meaning->kind != NodeKind::StopGradient &&
           (state.meaning->kind >= NodeKind::Squeeze || state.wants_row_major);
  }

  void lower_from(int root) {
    for (int budget = kMaxNodes;;) {
      grow(root, budget);
      if (drop_updates_of_inputs()) {
        if (!states_[root].meaning) return;
        continue;
      }
      if (!worth_lowering(root)) return;
      write_code(root);
      auto compiled = CompiledRegion::get(code_);
      const Obstacles* obstacles = compiled->obstacles();
      if (obstacles == nullptr) return rewrite(root, std::move(compiled));
      if (cut(*obstacles, root)) continue;
      if (members_.size() == 1) return;
      budget = std::min(budget, static_cast<int>(members_.size())) / 2;
    }
  }

  // Makes inputs of the nodes at fault. False if no cut would help.
  bool cut(const Obstacles& obstacles, int root) {
    bool any = false;
    for (const auto [reason, node] : obstacles) {
      if (reason == Obstacle::TooLarge || owners_[node] == root) continue;
      states_[owners_[node]].cut_for_root = root;
      states_[owners_[node]].boundary = static_cast<Boundary>(reason);
      any = true;
    }
    return any;
  }

  // Takes in each node all of whose uses are in the region, users before their inputs.
  void grow(int root, int budget) {
    ++attempt_;
    members_.clear();
    frontier_.clear();
    leaves_.clear();
    int allowances = budget == kMaxNodes ? kMaxAllowances : 0;
    bool piecewise = false;
    int closed = 0;
    for (int vertex = root;;) {
      State& state = classify(vertex);
      const bool widens = array(vertex).inputs().size() > 1;
      const bool full = !piecewise && widens &&
                        closed + std::ssize(frontier_) + std::ssize(leaves_) + 2 > kMaxInputs;
      state.member = vertex == root || can_join(vertex, root, budget <= 0 || full);
      if (state.member) {
        if (is_piecewise(state.meaning->kind)) {
          piecewise = true;
          const auto pieces = static_cast<int>(walk_->inputs(vertex).size());
          if (allowances-- > 0) budget += kNodesForEachPiece * pieces;
        }
        --budget;
        take(vertex, !piecewise);
      } else {
        ++closed;
      }
      if (frontier_.empty()) return;
      std::ranges::pop_heap(frontier_, std::greater{});
      vertex = walk_->order[frontier_.back()];
      frontier_.pop_back();
    }
  }

  bool can_join(int vertex, int root, bool full) {
    State& state = states_[vertex];
    if (state.cut_for_root == root) return false;
    if (!state.meaning) {
      state.boundary = Boundary::Unsupported;
    } else if (state.references != use_count(array(vertex))) {
      state.boundary = Boundary::Shared;
    } else if (array(vertex).primitive().stream() != array(root).primitive().stream()) {
      state.boundary = Boundary::OtherStream;
    } else if (full) {
      state.boundary = Boundary::TooLarge;
    } else {
      return true;
    }
    return false;
  }

  void take(int vertex, bool count_leaves) {
    states_[vertex].attempt = attempt_;
    members_.push_back(vertex);
    const mx::array* slot = array(vertex).inputs().data();
    for (const int input : walk_->inputs(vertex)) {
      const std::uintptr_t id = (slot++)->id();
      if (!is_entered(input)) {
        if (count_leaves && std::ranges::find(leaves_, id) == leaves_.end()) leaves_.push_back(id);
        continue;
      }
      State& state = states_[input];
      if (state.attempt != attempt_) {
        state.attempt = attempt_;
        state.references = 0;
        frontier_.push_back(state.position);
        std::ranges::push_heap(frontier_, std::greater{});
      }
      ++state.references;
    }
  }

  [[nodiscard]] bool is_entered(int vertex) const {
    return vertex != Walk::kLeaf && walk_->vertices[vertex].entered();
  }

  [[nodiscard]] bool is_member(int vertex) const {
    return is_entered(vertex) && states_[vertex].attempt == attempt_ && states_[vertex].member;
  }

  // MLX updates an array that exists anyway, such as a KV cache, in place.
  bool drop_updates_of_inputs() {
    bool dropped = false;
    for (auto member = members_.rbegin(); member != members_.rend(); ++member) {
      State& state = states_[*member];
      if (state.strided != nullptr || state.meaning->kind != NodeKind::SliceUpdate) continue;
      const int base = walk_->inputs(*member)[0];
      if (is_member(base) && states_[base].meaning && writes_memory(states_[base].meaning->kind))
        continue;
      state.meaning.reset();
      dropped = true;
    }
    return dropped;
  }

  bool worth_lowering(int root) {
    State& root_state = states_[root];
    if (root_state.strided != nullptr && members_.size() == 1) {
      if (ends_row_major(root_state.strided->region().root())) root_state.wants_row_major = false;
      return root_state.wants_row_major;
    }
    if (root_state.wants_row_major) return true;
    bool moves_data = false;
    for (const int member : members_) {
      const auto [kind, op] = *states_[member].meaning;
      if (kind < NodeKind::Reshape && states_[member].strided == nullptr) continue;
      moves_data = true;
      const bool unsafe_in_mlx =
          reduces(kind) ||
          (info(op).has(kDivides) && is_integer(to_dtype(array(member).dtype()).type));
      if (unsafe_in_mlx || states_[member].strided != nullptr ||
          std::cmp_greater_equal(array(member).nbytes(), min_bytes_)) {
        return true;
      }
    }
    for (const int member : members_) states_[member].taken = moves_data;
    return false;
  }

  static bool ends_row_major(const Node& root) {
    return root.kind == NodeKind::Contiguous && root.params[0] == 0;
  }

  int write_node(const Node& node, int owner) {
    append(code_, node);
    owners_.push_back(owner);
    return static_cast<int>(owners_.size()) - 1;
  }

  int write_input(const mx::array& slot, int vertex) {
    const auto count = static_cast<int32_t>(inputs_.size());
    for (ptrdiff_t i = count - 1; i >= 0 && i >= count - kInputsCompared; --i) {
      if (inputs_[i].slot->id() == slot.id()) return inputs_[i].node;
    }
    const Boundary outside = vertex == Walk::kLeaf ? Boundary::Evaluated : Boundary::Argument;
    boundaries_.push_back(is_entered(vertex) ? states_[vertex].boundary : outside);
    const int node = write_node(
        {NodeKind::Input, {}, to_dtype(slot.dtype()), {}, shape_of(slot), {&count, 1}}, vertex);
    inputs_.push_back({&slot, vertex, node});
    return node;
  }

  // Copies in the nodes of a region that was lowered earlier; `args_` holds its inputs.
  int write_region(const Region& region, int owner) {
    std::vector<int32_t> renamed;
    std::vector<int32_t> args;
    for (Node node : region.nodes()) {
      args.clear();
      for (const int arg : node.args) args.push_back(renamed[arg]);
      node.args = args;
      renamed.push_back(node.kind == NodeKind::Input ? args_[node.params[0]]
                                                     : write_node(node, owner));
    }
    return renamed.back();
  }

  void write_code(int root) {
    code_.clear();
    owners_.clear();
    inputs_.clear();
    boundaries_.clear();
    Node node{};
    for (auto member = members_.rbegin(); member != members_.rend(); ++member) {
      State& state = states_[*member];
      const mx::array& current = array(*member);
      args_.clear();
      const mx::array* slot = current.inputs().data();
      for (const int input : walk_->inputs(*member)) {
        args_.push_back(is_member(input) ? states_[input].node : write_input(*slot, input));
        ++slot;
      }
      if (state.strided != nullptr) {
        node = state.strided->region().root();
        state.node = write_region(state.strided->region(), *member);
        continue;
      }
      const auto [kind, op] = *state.meaning;
      read_params(current, kind, params_);
      node = {kind, op, to_dtype(current.dtype()), args_, shape_of(current), params_};
      state.node = write_node(node, *member);
    }
    if (states_[root].wants_row_major && !ends_row_major(node)) {
      const int32_t allow_column_major = 0;
      write_node({NodeKind::Contiguous,
                  {},
                  node.dtype,
                  {&states_[root].node, 1},
                  node.shape,
                  {&allow_column_major, 1}},
                 root);
    }
  }

  void rewrite(int root, std::shared_ptr<const CompiledRegion> compiled) {
    std::vector<mx::array> inputs;
    inputs.reserve(inputs_.size());
    for (const Input& input : inputs_) {
      // MLX must still see that no gradient goes to such an input. A cotangent of zeros is not the
      // same: it turns to NaN at sqrt(0), and a gather refuses one for its indices.
      const bool stops = compiled->region.gradient_stops_before(input.node);
      const mx::array& slot = inputs.emplace_back(
          stops ? mx::stop_gradient(*input.slot, array(root).primitive().stream()) : *input.slot);
      // The slot that the walk points at may be about to go.
      if (input.vertex != Walk::kLeaf) {
        walk_->vertices[input.vertex].array = stops ? slot.inputs().data() : &slot;
      }
    }
    // MLX frees a node that has no inputs far faster than it frees a graph.
    for (size_t i = members_.size() - 1; i > 0; --i) {
      states_[members_[i]].taken = true;
      handle(members_[i]).inputs().clear();
    }
    states_[root].wants_row_major = false;
    handle(root).inputs() = std::move(inputs);
    array(root).primitive_ptr() = std::make_shared<Strided>(array(root).primitive().stream(),
                                                            std::move(compiled), boundaries_);
    counters.regions.fetch_add(1, std::memory_order_relaxed);
  }

  // An mx::array is a handle to a shared node, so its constness says nothing about the node.
  [[nodiscard]] mx::array& handle(int vertex) const {
    return const_cast<mx::array&>(array(vertex));
  }

  struct Input {
    const mx::array* slot;
    int vertex;
    int node;
  };

  Walk* walk_ = nullptr;
  int64_t min_bytes_ = 0;
  std::vector<State> states_;

  // The attempt in hand. These are members so that their memory is reused.
  int attempt_ = 0;
  std::vector<int> members_;
  std::vector<int> frontier_;  // a heap of positions
  std::vector<std::uintptr_t> leaves_;
  RegionCode code_;
  std::vector<int> owners_;  // the vertex that each node of the code came from
  std::vector<Input> inputs_;
  std::vector<Boundary> boundaries_;
  std::vector<int32_t> args_;
  std::vector<int32_t> params_;
};

}  // namespace

void lower_regions(Walk& walk, int64_t min_bytes, bool row_major) {
  // Reused, because allocation would be most of the cost of lowering one op.
  thread_local Lowering lowering;
  lowering.run(walk, min_bytes, row_major);
  for (int& root : walk.root_vertices) {
    if (root != Walk::kLeaf && lowering.still_wants_row_major(root)) root = Walk::kLeaf;
  }
}

}  // namespace strided
