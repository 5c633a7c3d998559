#include "graph/lower.h"

#include <memory>
#include <unordered_map>

#include "graph/evaluate.h"
#include "graph/expand.h"
#include "graph/internals.h"
#include "graph/nodes.h"
#include "graph/regions.h"
#include "graph/settings.h"
#include "mlx/ops.h"

namespace strided {
namespace {

// The arrays that outlived earlier calls on this thread, with the time of the call.
class History {
 public:
  int64_t clock = 1;

  [[nodiscard]] bool walked_before(const mx::array& array, int64_t since) const {
    if (entries_.empty() || since == 0) return false;
    const auto found = entries_.find(array.id());
    return found != entries_.end() && found->second.time < since;
  }

  void record(const mx::array& array) {
    entries_.try_emplace(array.id(), Entry{weak_reference(array), clock});
    if (entries_.size() < prune_at_) return;
    std::erase_if(entries_, [](const auto& entry) { return entry.second.array.expired(); });
    prune_at_ = 2 * entries_.size() + kFirstPrune;
  }

 private:
  static constexpr size_t kFirstPrune = 64;
  struct Entry {
    std::weak_ptr<void> array;
    int64_t time;
  };
  std::unordered_map<std::uintptr_t, Entry> entries_;
  size_t prune_at_ = kFirstPrune;
};

thread_local History history;
thread_local Walk reused_walk;  // allocation would be most of the cost of lowering one op

// A node lowered in a shapeless trace would keep that trace's shapes. MLX does not export its
// tracing state, but only there does it broadcast arrays of equal shape.
bool may_lower() {
  static const auto* probe = new std::vector<mx::array>(2, mx::array({}, mx::float32, nullptr, {}));
  return lowering_enabled() && mx::broadcast_arrays(*probe)[0].id() == probe->front().id();
}

mx::array row_major_copy(const mx::array& array) {
  const bool has_stream = is_pending(array) && is_own_stream(array.primitive().stream());
  const mx::Device device = array.dtype() == mx::float64 ? mx::Device::cpu : mx::default_device();
  const mx::array copy = mx::contiguous(
      array, false, has_stream ? array.primitive().stream() : mx::default_stream(device));
  const mx::array* const root = &copy;
  return lower_call({&root, 1}, false)[0];
}

// Lowers the walked graph, if there is one, and returns the roots.
std::vector<mx::array> finish(Arrays roots, Walk* walk, int64_t min_bytes, bool row_major) {
  if (walk != nullptr) lower_regions(*walk, min_bytes, row_major);
  std::vector<mx::array> results;
  results.reserve(roots.size());
  std::vector<size_t> to_copy;
  for (size_t i = 0; i < roots.size(); ++i) {
    results.push_back(*roots[i]);
    if (row_major && (walk == nullptr || walk->root_vertices[i] == Walk::kLeaf))
      to_copy.push_back(i);
  }
  // Last, because lowering a copy reuses the walk.
  for (const size_t i : to_copy) results[i] = row_major_copy(results[i]);
  return results;
}

}  // namespace

std::vector<mx::array> lower_call(Arrays roots, bool row_major) {
  if (!may_lower()) return finish(roots, nullptr, 0, row_major);
  const auto on_siblings = [](const mx::array& array, bool is_root) {
    if (is_root || is_own_stream(array.primitive().stream())) separate_siblings(array);
  };
  Walk& walk = reused_walk;
  walk.run(roots, {.fresh_only = true, .on_siblings = on_siblings});
  return finish(roots, &walk, 0, row_major);
}

std::vector<mx::array> lower_graph(Arrays roots, Arrays arguments, int64_t since, bool row_major) {
  if (!may_lower()) return finish(roots, nullptr, 0, row_major);
  const int64_t min_bytes = settings.min_bytes;
  History& past = history;
  // Rewriting takes no lock, so another thread's nodes are left alone.
  int own_stream = -1;
  const auto is_ours = [&](const mx::array& array) {
    const mx::Stream& stream = array.primitive().stream();
    if (stream.index != own_stream && !is_own_stream(stream)) return false;
    own_stream = stream.index;
    return !past.walked_before(array, since);
  };
  const auto admit = [&](const mx::array& array) {
    if (!is_ours(array)) return false;
    if (static_cast<int64_t>(array.nbytes()) >= min_bytes) inline_compiled(array);
    return true;
  };
  const auto on_siblings = [&](const mx::array& array, bool /*is_root*/) {
    if (is_ours(array)) separate_siblings(array);
  };
  Walk& walk = reused_walk;
  walk.run(roots, {.stops = arguments, .admit = admit, .on_siblings = on_siblings});
  if (since != 0) {
    for (const Walk::Vertex& vertex : walk.vertices) {
      if (vertex.entered() && vertex.uses > vertex.references) past.record(*vertex.array);
    }
    for (const int vertex : walk.root_vertices) {
      if (vertex != Walk::kLeaf && walk.vertices[vertex].entered()) {
        past.record(*walk.vertices[vertex].array);
      }
    }
  }
  ++past.clock;
  return finish(roots, &walk, min_bytes, row_major);
}

int64_t lowering_clock() { return history.clock; }

}  // namespace strided
