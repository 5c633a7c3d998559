#include "fuse/batching.h"

#include <algorithm>
#include <map>

#include "fuse/batch.h"
#include "fuse/independent_sets.h"

namespace strided {
namespace {

// Of any one array. An H100 moves this much in less time than its host takes to launch a kernel.
constexpr size_t kMaxMemberBytes = size_t{1} << 20;
// A batch runs when its last input is ready, and holds the others until then.
constexpr size_t kMaxWaitingBytes = size_t{16} << 20;
// MLX compares each pair of a node's users when it simplifies a trace.
constexpr size_t kMaxBatchResults = 512;
// A result this many times smaller than an input adds little to the peak memory if it comes early.
constexpr size_t kMinShrinkage = 16;
// Fewer fit in one or two regions, together with the ops that combine them.
constexpr int kMinChainedReductions = 16;

// The pending nodes in running order. Siblings run together, so they are one node.
struct Graph {
  Graph(std::span<mx::array* const> roots, ArrayRefs stops) {
    Walk walk;
    walk.run(roots, {.stops = stops});
    for (auto vertex = walk.order.rbegin(); vertex != walk.order.rend(); ++vertex) {
      const mx::array& node = *walk.vertices[*vertex].array;
      if (positions.find(node.id()) != IdMap::kAbsent) continue;
      for (const mx::array& output : node.outputs()) positions.insert(output.id(), count());
      nodes.push_back(node);
      summaries.push_back(walk.vertices[*vertex].summary);
    }
    for (const mx::array& node : nodes) {
      std::vector<int>& makers = inputs.emplace_back();
      for (const mx::array& input : node.inputs()) {
        const int maker = positions.find(input.id());
        if (maker != IdMap::kAbsent) makers.push_back(maker);
      }
    }
  }

  [[nodiscard]] int count() const { return static_cast<int>(nodes.size()); }

  Arrays nodes;
  std::vector<Summary> summaries;
  std::vector<std::vector<int>> inputs;
  IdMap positions;
};

// Equal for nodes that will probably run one kernel. Empty for one that no batch may take.
using Signature = std::vector<int64_t>;

// Nodes with one signature, none of which needs another.
std::vector<std::vector<int>> find_batches(const Graph& graph, const auto& signature_of) {
  std::map<Signature, int> numbers;
  std::vector<int> kinds(graph.count(), kNoKind);
  for (int node = 0; node < graph.count(); ++node) {
    Signature signature = signature_of(node);
    if (signature.empty()) continue;
    signature.push_back(graph.summaries[node].stream);
    kinds[node] = numbers.try_emplace(std::move(signature), numbers.size()).first->second;
  }
  std::vector<std::vector<int>> batches;
  for (const std::vector<int>& set : independent_sets(graph.inputs, kinds)) {
    size_t results = 0;
    size_t waiting_bytes = 0;
    batches.emplace_back();
    for (const int node : set) {
      if (results >= kMaxBatchResults || waiting_bytes >= kMaxWaitingBytes) {
        batches.emplace_back();
        results = waiting_bytes = 0;
      }
      batches.back().push_back(node);
      results += 1 + graph.nodes[node].siblings().size();
      for (const mx::array& input : graph.nodes[node].inputs())
        waiting_bytes += is_pending(input) ? input.nbytes() : 0;
    }
  }
  std::erase_if(batches,
                [](const std::vector<int>& batch) { return batch.size() < kMinBatchMembers; });
  return batches;
}

bool is_small(const mx::array& array) {
  return array.size() != 0 && array.nbytes() <= kMaxMemberBytes;
}

// What is made in the middle of a program stays out: a batch would keep it all in memory at once.
bool may_join_a_batch(const mx::array& node, const IdMap& roots) {
  const Strided* own = Strided::of(node);
  if (own == nullptr || own->executable().obstacles() != nullptr ||
      !std::ranges::all_of(node.inputs(), is_small)) {
    return false;
  }
  size_t largest_input = 0;
  for (const mx::array& input : node.inputs())
    largest_input = std::max(largest_input, input.nbytes());
  return std::ranges::all_of(node.outputs(), [&](const mx::array& result) {
    return is_small(result) && (roots.find(result.id()) != IdMap::kAbsent ||
                                result.nbytes() * kMinShrinkage <= largest_input);
  });
}

// Sizes stand for shapes, since a plan merges the axes that it can.
Signature signature_of(const Region& region) {
  Signature signature;
  for (const Node& node : region.nodes()) {
    signature.insert(signature.end(),
                     {static_cast<int64_t>(node.kind), static_cast<int64_t>(node.op),
                      static_cast<int64_t>(node.dtype.type), node.size()});
    signature.insert(signature.end(), node.args.begin(), node.args.end());
  }
  return signature;
}

// For each node, about how many reductions feed the longest chain of scalar ops that it is in.
std::vector<int> chained_reductions(const Graph& graph) {
  const auto is_link = [&](int node) {
    const Summary& summary = graph.summaries[node];
    return graph.nodes[node].size() == 1 && summary.form != Summary::Opaque &&
           !reduces(summary.meaning.kind);
  };
  std::vector<int> counts(graph.count());
  for (int node = 0; node < graph.count(); ++node) {
    if (graph.nodes[node].size() != 1) continue;
    if (!is_link(node)) {
      counts[node] = graph.summaries[node].form == Summary::Opaque ? 0 : 1;
      continue;
    }
    for (const int input : graph.inputs[node])
      counts[node] = std::min(counts[node] + counts[input], kMinChainedReductions);
  }
  for (int node = graph.count() - 1; node >= 0; --node) {
    if (!is_link(node)) continue;
    for (const int input : graph.inputs[node]) {
      if (counts[input] > 0) counts[input] = std::max(counts[input], counts[node]);
    }
  }
  return counts;
}

}  // namespace

Arrays reductions_to_batch(std::span<mx::array* const> roots, ArrayRefs stops) {
  const Graph graph(roots, stops);
  const std::vector<int> chained = chained_reductions(graph);
  const auto signature = [&](int node) -> Signature {
    const Summary& summary = graph.summaries[node];
    // A CPU's kernel costs no more to start than a node that picks its result does.
    if (!summary.on_gpu || chained[node] < kMinChainedReductions || !reduces(summary.meaning.kind))
      return {};
    const mx::array& input = graph.nodes[node].inputs()[0];
    if (!is_small(input) || input.size() < kMinShrinkage) return {};
    return {static_cast<int64_t>(summary.meaning.kind), static_cast<int64_t>(summary.meaning.op),
            static_cast<int64_t>(input.dtype().val()), static_cast<int64_t>(input.size())};
  };
  Arrays reductions;
  for (const std::vector<int>& batch : find_batches(graph, signature)) {
    for (const int node : batch) reductions.push_back(graph.nodes[node]);
  }
  return reductions;
}

void batch_regions(std::span<mx::array* const> roots, ArrayRefs stops) {
  const Graph graph(roots, stops);
  IdMap root_ids;
  for (const mx::array* root : roots) root_ids.insert(root->id(), 0);
  const auto signature = [&](int node) {
    const mx::array& array = graph.nodes[node];
    return may_join_a_batch(array, root_ids) ? signature_of(Strided::of(array)->region())
                                             : Signature{};
  };
  Replacements replacements;
  Arrays users = graph.nodes;
  for (const std::vector<int>& batch : find_batches(graph, signature)) {
    Arrays members;
    for (const int node : batch) members.push_back(graph.nodes[node]);
    const Arrays picks = Batch::replace(members);
    auto pick = picks.begin();
    for (const mx::array& member : members) {
      for (const mx::array& output : member.outputs()) replacements.emplace(output.id(), *pick++);
    }
    users.push_back(picks[0].inputs()[0]);
  }
  if (!replacements.empty()) redirect(replacements, users, roots);
}

}  // namespace strided
