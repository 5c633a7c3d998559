#include "fuse/lower.h"

#include <memory>

#include "fuse/collectives.h"
#include "fuse/early_release.h"
#include "fuse/means.h"
#include "fuse/opening.h"
#include "fuse/prescan.h"
#include "fuse/regions.h"
#include "fuse/shapeless.h"
#include "fuse/split_nodes.h"
#include "host/internals.h"
#include "host/nodes.h"
#include "host/streams.h"
#include "host/tracing.h"
#include "mlx/ops.h"

namespace strided {
namespace {

// The arrays that outlived earlier calls on this thread, with the time of the call.
class History {
 public:
  int64_t clock = 1;

  [[nodiscard]] bool walked_before(const mx::array& array, int64_t since) const {
    if (since == 0) return false;
    const int number = numbers_.find(array.id());
    return number != IdMap::kAbsent && entries_[number].time < since;
  }

  void record(const mx::array& array) {
    const auto next = static_cast<int>(entries_.size());
    if (numbers_.insert(array.id(), next) != next) return;
    entries_.push_back({weak_reference(array), array.id(), clock});
    if (entries_.size() < prune_at_) return;
    std::erase_if(entries_, [](const Entry& entry) { return entry.array.expired(); });
    numbers_.clear();
    for (int number = 0; number < std::ssize(entries_); ++number) {
      numbers_.insert(entries_[number].id, number);
    }
    prune_at_ = 2 * entries_.size() + kFirstPrune;
  }

 private:
  static constexpr size_t kFirstPrune = 64;
  struct Entry {
    std::weak_ptr<void> array;
    std::uintptr_t id;
    int64_t time;
  };
  std::vector<Entry> entries_;
  IdMap numbers_;
  size_t prune_at_ = kFirstPrune;
};

constexpr CostRule kAnySize(0);

thread_local History history;
thread_local Walk reused_walk;  // allocation would be most of the cost of lowering one op
thread_local Prescan reused_prescan;

mx::array row_major_copy(const mx::array& array) {
  const bool has_stream = is_pending(array) && is_own_stream(array.primitive().stream());
  const mx::Device device = array.dtype() == mx::float64 ? mx::Device::cpu : mx::default_device();
  const mx::array copy = mx::contiguous(
      array, false, has_stream ? array.primitive().stream() : mx::default_stream(device));
  return lower_call(copy, false);
}

// Lowers the walked graph, if there is one, and returns the roots.
Arrays finish(ArrayRefs roots, Walk* walk, const CostRule& cost, bool row_major) {
  if (walk != nullptr && in_shapeless_trace()) {
    lower_for_any_shape(*walk, row_major);
  } else if (walk != nullptr) {
    lower_regions(*walk, cost, row_major);
  }
  Arrays results;
  results.reserve(roots.size());
  std::vector<size_t> to_copy;
  for (size_t i = 0; i < roots.size(); ++i) {
    // A size that has wrapped looks small or empty, so such a root may not have been lowered.
    if (is_known(roots[i]->dtype()))
      check_shape(shape_of(*roots[i]), to_dtype(roots[i]->dtype()).type);
    results.push_back(*roots[i]);
    if (row_major && (walk == nullptr || walk->root_vertices[i] == Walk::kNotPending))
      to_copy.push_back(i);
  }
  // Last, because lowering a copy reuses the walk.
  for (const size_t i : to_copy) results[i] = row_major_copy(results[i]);
  return results;
}

// A smaller graph is not worth the time that ordering it takes.
bool holds_much_memory(const Walk& walk) {
  constexpr size_t kFewestNodes = 16;
  constexpr double kLeastBytes = 16 << 20;
  double bytes = 0;
  for (const int vertex : walk.order) {
    const Summary& summary = walk.vertices[vertex].summary;
    if (summary.form == Summary::Opaque || writes_memory(summary.meaning.kind))
      bytes += static_cast<double>(summary.bytes);
  }
  return walk.order.size() >= kFewestNodes && bytes >= kLeastBytes;
}

Arrays lower_by_rule(ArrayRefs roots, ArrayRefs arguments, int64_t since, bool row_major,
                     const CostRule& cost) {
  if (!lowering_enabled()) return finish(roots, nullptr, kAnySize, row_major);
  History& past = history;
  // Rewriting takes no lock, so another thread's nodes are left alone.
  int own_stream = -1;
  const auto is_ours = [&](const mx::array& array) {
    const mx::Stream& stream = array.primitive().stream();
    if (stream.index != own_stream && !is_own_stream(stream)) return false;
    own_stream = stream.index;
    return !past.walked_before(array, since);
  };
  LiveCollectives collectives(roots, {.stops = arguments, .admit = std::ref(is_ours)});
  const auto on_siblings = [&](const mx::array& array, bool /*is_root*/) {
    if (is_ours(array)) split_siblings(array, cost, [&] { collectives.read_order(); });
  };
  // What `fuse` returns is evaluated later, and another rank may have found work in it.
  const auto admit = [&](const mx::array& array) {
    if (since != 0 && is_collective(array)) collectives.read_order();
    return is_ours(array);
  };
  const Walk::Rules rules{
      .stops = arguments, .admit = std::ref(admit), .on_siblings = std::ref(on_siblings)};
  // What depends on sizes waits until a shapeless trace is given them.
  const bool knows_shapes = !in_shapeless_trace();
  const Walk::Rules quick_rules{
      .stops = arguments, .admit = std::ref(is_ours), .on_siblings = std::ref(on_siblings)};
  if (Prescan& prescan = reused_prescan;
      knows_shapes && !row_major && !prescan.finds_work(roots, quick_rules, cost)) {
    if (since != 0 && prescan.met_collective()) collectives.read_order();
    for (const mx::array* array : prescan.held()) {
      if (since != 0 && is_ours(*array)) past.record(*array);
    }
    ++past.clock;
    collectives.chain();
    return finish(roots, nullptr, cost, false);
  }
  Walk& walk = reused_walk;
  do {
    walk.run(roots, rules);
  } while (collectives.chain_if_any(walk) ||
           (knows_shapes && (widen_float16_means(walk) || open_ops(walk, cost))));
  if (since != 0) {
    for (const Walk::Vertex& vertex : walk.vertices) {
      if (vertex.entered() && vertex.uses > vertex.references) past.record(*vertex.array);
    }
    for (const int vertex : walk.root_vertices) {
      if (vertex != Walk::kNotPending && walk.vertices[vertex].entered()) {
        past.record(*walk.vertices[vertex].array);
      }
    }
  }
  ++past.clock;
  // A wait could make one result of `fuse` set off the collectives of another.
  const bool releases = !cost.lowers_once() && holds_much_memory(walk) && !in_transform() &&
                        (since == 0 || !collectives.any());
  Arrays results = finish(roots, &walk, cost, row_major);
  if (releases) release_early(roots, rules);
  return results;
}

}  // namespace

Arrays lower_call(ArrayRefs roots, bool row_major) {
  if (!lowering_enabled()) return finish(roots, nullptr, kAnySize, row_major);
  const auto on_siblings = [](const mx::array& array, bool is_root) {
    if (is_root || is_own_stream(array.primitive().stream())) split_siblings(array, kAnySize);
  };
  Walk& walk = reused_walk;
  do {
    walk.run(roots, {.fresh_only = true, .on_siblings = on_siblings});
  } while (walk.has_op_to_open && !in_shapeless_trace() && open_ops(walk, kAnySize));
  return finish(roots, &walk, kAnySize, row_major);
}

Arrays lower_graph(ArrayRefs roots, ArrayRefs arguments, int64_t since, bool row_major) {
  return lower_by_rule(roots, arguments, since, row_major, CostRule(min_bytes));
}

void lower_owned_graph(ArrayRefs roots, ArrayRefs stops) {
  lower_by_rule(roots, stops, 0, false, CostRule(min_bytes, true));
}

int64_t lowering_clock() { return history.clock; }

}  // namespace strided
