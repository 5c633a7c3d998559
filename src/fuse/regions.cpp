#include "fuse/regions.h"

#include <algorithm>
#include <functional>
#include <memory>
#include <utility>

#include "fuse/primitive.h"
#include "fuse/region_writer.h"
#include "host/internals.h"

namespace strided {
namespace {

// A region stops growing here, so that it seldom has to be cut back. Each piece of a
// concatenation is its own loop, and brings its own allowance.
constexpr int kMaxNodes = 128;
constexpr int kNodesForEachPiece = 8;
// Only this many nodes bring one: each link of a long chain would otherwise take in all the rest.
constexpr int kMaxAllowances = 16;
// Of pads and updates, each inside what another lays down. Their parts multiply, and each part is
// compiled through all that is above it.
constexpr int kMaxNesting = 8;
constexpr int kMaxInputs = kMaxOperands - 2;
// A kernel holds all its inputs at once, where MLX would free each as it goes. This many large ones
// that are yet to be made cost a seventh more traffic than any number would.
constexpr int kMaxLiveInputs = 8;
constexpr size_t kMinLiveBytes = size_t{1} << 20;
constexpr int kNone = -1;
constexpr size_t kPrefetchDistance = 24;  // nodes

// A smaller graph is still in the cache after the walk.
constexpr size_t kFewestPrefetched = 1024;  // nodes

struct State {
  int position = 0;  // in the walk's order
  int cut_for_root = -1;
  bool taken = false;
  bool wants_row_major = false;
  // The rest hold for one attempt at growing a region.
  bool member = false;
  bool is_base = false;  // of an update, which could not be fused without it
  Boundary boundary{};
  int attempt = -1;
  int references = 0;
  int nesting = 0;
};

class Lowering {
 public:
  void run(Walk& walk, const CostRule& cost, bool row_major) {
    walk_ = &walk;
    cost_ = &cost;
    attempt_ = 0;
    states_.assign(walk.vertices.size(), {});
    for (const int root : walk.root_vertices) {
      if (root != Walk::kNotPending) states_[root].wants_row_major = row_major;
    }
    short_branches_first_ = false;
    if (lower_in_order()) return;
    // A region that fills up along its longest branch leaves each short one as a kernel of its
    // own. Most graphs fill no region, and are spared this.
    walk.put_short_branches_first();
    short_branches_first_ = true;
    lower_in_order();
  }

  [[nodiscard]] bool still_wants_row_major(int vertex) const {
    return states_[vertex].wants_row_major;
  }

 private:
  [[nodiscard]] const mx::array& array(int vertex) const { return *walk_->vertices[vertex].array; }
  [[nodiscard]] Summary& summary(int vertex) const { return walk_->vertices[vertex].summary; }
  [[nodiscard]] NodeKind kind(int vertex) const { return summary(vertex).meaning.kind; }
  [[nodiscard]] bool is_opaque(int vertex) const { return summary(vertex).form == Summary::Opaque; }

  [[gnu::always_inline]] void prefetch_after(size_t position) const {
    const std::vector<int>& order = walk_->order;
    if (position + 3 * kPrefetchDistance >= order.size()) return;
    const int farthest = order[position + 3 * kPrefetchDistance];
    __builtin_prefetch(&walk_->vertices[farthest]);
    __builtin_prefetch(&walk_->vertices[farthest].summary.bytes);
    __builtin_prefetch(&states_[farthest]);
    const Walk::Vertex& far = walk_->vertices[order[position + 2 * kPrefetchDistance]];
    prefetch_node(far.id);
    __builtin_prefetch(far.array);
    __builtin_prefetch(walk_->edges.data() + far.first_edge);
    const int near = order[position + kPrefetchDistance];
    if (states_[near].taken) return;  // and perhaps freed
    __builtin_prefetch(&array(near).primitive());
    __builtin_prefetch(array(near).inputs().data());
    const int nearest = order[position + kPrefetchDistance / 2];
    if (states_[nearest].taken) return;
    const mx::array* slot = array(nearest).inputs().data();
    for (const int input : walk_->inputs(nearest)) {
      if (!is_entered(input)) prefetch_node(slot->id());
      ++slot;
    }
  }

  // mx::vjp looks for a StopGradient among the outputs, so one is never replaced. A range alone
  // gains nothing.
  [[nodiscard]] bool may_be_root(int vertex) const {
    return !is_opaque(vertex) && kind(vertex) != NodeKind::StopGradient &&
           kind(vertex) != NodeKind::Arange &&
           (kind(vertex) >= NodeKind::Squeeze || states_[vertex].wants_row_major);
  }

  // False if it stopped at a full region, to wait for a better order.
  bool lower_in_order() {
    const std::vector<int>& order = walk_->order;
    for (int position = 0; position < std::ssize(order); ++position) {
      states_[order[position]].position = position;
    }
    wants_better_order_ = false;
    for (size_t position = 0; position < order.size() && !wants_better_order_; ++position) {
      if (order.size() >= kFewestPrefetched) prefetch_after(position);
      const int vertex = order[position];
      if (states_[vertex].taken || !may_be_root(vertex)) continue;
      lower_from(vertex);
      states_[vertex].taken = !wants_better_order_;
    }
    return !wants_better_order_;
  }

  void lower_from(int root) {
    for (int budget = kMaxNodes;;) {
      grow(root, budget);
      if (wants_better_order_) return;
      const size_t most_kernels = kernels_worth_launching(root);
      if (most_kernels == 0) return leave_to_mlx();
      auto executable =
          Executable::get(writer_.write(*walk_, members_, states_[root].wants_row_major));
      const Obstacles* obstacles = executable->obstacles();
      if (obstacles == nullptr) {
        if (executable->program().parts.size() > most_kernels) return leave_to_mlx();
        return rewrite(root, std::move(executable));
      }
      if (cut(*obstacles, root)) continue;
      if (members_.size() == 1) return;
      budget = std::min(budget, static_cast<int>(members_.size())) / 2;
    }
  }

  // Makes inputs of the nodes at fault. False if no cut would help.
  bool cut(const Obstacles& obstacles, int root) {
    bool any = false;
    for (const auto [reason, node] : obstacles) {
      const int owner = writer_.owner(node);
      if (reason == Obstacle::TooLarge || owner == root) continue;
      states_[owner].cut_for_root = root;
      states_[owner].boundary = static_cast<Boundary>(reason);
      any = true;
    }
    return any;
  }

  // Takes in each node all of whose uses are in the region, users before their inputs.
  void grow(int root, int budget) {
    ++attempt_;
    members_.clear();
    frontier_.clear();
    evaluated_inputs_.clear();
    int allowances = budget == kMaxNodes ? kMaxAllowances : 0;
    bool piecewise = false;
    int closed = 0;
    live_inputs_ = holds_memory(root) ? 1 : 0;
    states_[root].nesting = 0;
    for (int vertex = root;;) {
      State& state = states_[vertex];
      const bool widens = walk_->inputs(vertex).size() > 1;
      const bool full =
          !piecewise && widens &&
          (closed + std::ssize(frontier_) + std::ssize(evaluated_inputs_) + 2 > kMaxInputs ||
           (live_inputs_ >= kMaxLiveInputs && holds_memory(vertex)));
      const bool too_deep =
          state.nesting >= kMaxNesting && laid_operand(vertex) >= 0 && !state.is_base;
      state.member = vertex == root || can_join(vertex, root, budget <= 0 || full || too_deep);
      if (state.member) {
        if (is_piecewise(kind(vertex))) {
          piecewise = true;
          const auto pieces = static_cast<int>(walk_->inputs(vertex).size());
          if (allowances-- > 0) budget += kNodesForEachPiece * pieces;
        }
        --budget;
        if (holds_memory(vertex)) --live_inputs_;
        take(vertex, !piecewise);
      } else {
        ++closed;
      }
      if (next_ == kNone && frontier_.empty()) return;
      vertex = walk_->order[dequeue()];
    }
  }

  // A node's input is most often the next to be tried, so the earliest stays out of the heap.
  void enqueue(int position) {
    if (next_ == kNone ? frontier_.empty() || position < frontier_[0] : position < next_) {
      std::swap(position, next_);
    }
    if (position == kNone) return;
    frontier_.push_back(position);
    std::ranges::push_heap(frontier_, std::greater{});
  }

  int dequeue() {
    if (next_ != kNone) return std::exchange(next_, kNone);
    std::ranges::pop_heap(frontier_, std::greater{});
    const int position = frontier_.back();
    frontier_.pop_back();
    return position;
  }

  bool can_join(int vertex, int root, bool full) {
    State& state = states_[vertex];
    if (state.cut_for_root == root) return false;
    if (is_opaque(vertex)) {
      state.boundary = Boundary::Unsupported;
    } else if (state.references != walk_->vertices[vertex].uses) {
      state.boundary = other_use_of(vertex);
    } else if (summary(vertex).stream != summary(root).stream) {
      state.boundary = Boundary::OtherStream;
    } else if (full) {
      state.boundary = Boundary::TooLarge;
      wants_better_order_ = !short_branches_first_;
    } else {
      return true;
    }
    return false;
  }

  // Only the passes over a trace hold its nodes, and they do so for another region's sake.
  [[nodiscard]] Boundary other_use_of(int vertex) const {
    if (walk_->vertices[vertex].is_root) return Boundary::Result;
    const bool is_shared = states_[vertex].references != walk_->vertices[vertex].references;
    return is_shared || cost_->lowers_once() ? Boundary::Shared : Boundary::Held;
  }

  void take(int vertex, bool counts_inputs) {
    states_[vertex].attempt = attempt_;
    members_.push_back(vertex);
    const std::span<const int> inputs = walk_->inputs(vertex);
    for (size_t i = 0; i < inputs.size(); ++i) {
      const int input = inputs[i];
      if (!is_entered(input)) {
        if (!counts_inputs) continue;
        const std::uintptr_t id = array(vertex).inputs()[i].id();
        if (std::ranges::find(evaluated_inputs_, id) == evaluated_inputs_.end())
          evaluated_inputs_.push_back(id);
        continue;
      }
      State& state = states_[input];
      if (state.attempt != attempt_) {
        state.attempt = attempt_;
        state.references = state.nesting = 0;
        state.is_base = false;
        enqueue(state.position);
        if (holds_memory(input)) ++live_inputs_;
      }
      ++state.references;
      if (i == 0 && kind(vertex) == NodeKind::SliceUpdate) state.is_base = true;
      const bool laid = std::cmp_equal(i, laid_operand(vertex));
      state.nesting = std::max(state.nesting, states_[vertex].nesting + (laid ? 1 : 0));
    }
  }

  [[nodiscard]] bool holds_memory(int vertex) const {
    return summary(vertex).bytes >= kMinLiveBytes &&
           (is_opaque(vertex) || kind(vertex) >= NodeKind::Reshape);
  }

  // Which operand is laid over the other, if any.
  [[nodiscard]] int laid_operand(int vertex) const {
    if (kind(vertex) == NodeKind::Pad) return 0;
    return kind(vertex) == NodeKind::SliceUpdate ? 1 : -1;
  }

  [[nodiscard]] bool is_entered(int vertex) const {
    return vertex != Walk::kNotPending && walk_->vertices[vertex].entered();
  }

  // The most kernels that the region may become and still gain. With none, it is left to MLX.
  size_t kernels_worth_launching(int root) {
    bool& wants_row_major = states_[root].wants_row_major;
    if (summary(root).form == Summary::Lowered && members_.size() == 1) {
      if (ends_row_major(Strided::of(array(root))->region().root())) wants_row_major = false;
      return wants_row_major ? CostRule::kAnyNumber : 0;
    }
    if (wants_row_major) return CostRule::kAnyNumber;
    Tally tally;
    for (const int member : members_) {
      cost_->add(tally, summary(member), walk_->vertices[member].edge_count);
      if (tally.has_reason) break;
    }
    return cost_->most_kernels(tally);
  }

  // No part of the region would fare better, so none is tried again.
  void leave_to_mlx() {
    for (const int member : members_) states_[member].taken = true;
  }

  void rewrite(int root, std::shared_ptr<const Executable> executable) {
    std::vector<Boundary> boundaries;
    boundaries.reserve(writer_.inputs().size());
    for (const RegionWriter::Input& input : writer_.inputs()) {
      const Boundary outside =
          input.vertex == Walk::kNotPending ? Boundary::Evaluated : Boundary::Argument;
      boundaries.push_back(is_entered(input.vertex) ? states_[input.vertex].boundary : outside);
    }
    for (const int member : members_) states_[member].taken = true;
    states_[root].wants_row_major = false;
    writer_.replace(std::move(executable), std::move(boundaries));
  }

  Walk* walk_ = nullptr;
  const CostRule* cost_ = nullptr;
  std::vector<State> states_;
  RegionWriter writer_;
  bool short_branches_first_ = false;
  bool wants_better_order_ = false;

  // The attempt in hand. These are members so that their memory is reused.
  int attempt_ = 0;
  std::vector<int> members_;
  std::vector<int> frontier_;  // a heap of positions
  int next_ = kNone;           // a position before all of those
  std::vector<std::uintptr_t> evaluated_inputs_;
  int live_inputs_ = 0;
};

}  // namespace

void lower_regions(Walk& walk, const CostRule& cost, bool row_major) {
  // Reused, because allocation would be most of the cost of lowering one op.
  // Behind a pointer, or GCC looks up the thread's storage at each use of a member.
  thread_local const auto reused = std::make_unique<Lowering>();
  Lowering& lowering = *reused;
  lowering.run(walk, cost, row_major);
  for (int& root : walk.root_vertices) {
    if (root != Walk::kNotPending && lowering.still_wants_row_major(root)) root = Walk::kNotPending;
  }
}

}  // namespace strided
