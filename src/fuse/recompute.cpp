#include "fuse/recompute.h"

#include <algorithm>
#include <unordered_map>

#include "fuse/run_order.h"
#include "fuse/splice.h"

namespace strided {
namespace {

// This keeps the time linear in the size of the graph.
constexpr size_t kMaxUsers = 12;

// Each user could choose another order for a reduction's terms, and see other bits.
bool is_repeatable(const Strided& own) {
  return std::ranges::none_of(own.region().nodes(), [](const Node& node) {
    return reduces(node.kind) || node.kind == NodeKind::Results;
  });
}

class Recomputer {
 public:
  Recomputer(ArrayRefs roots, ArrayRefs stops) : order_(roots, {.stops = stops}) {
    for (int node = 0; node < order_.size(); ++node) note_reads(node);
  }

  // Inputs first, so that a chain of shared values moves as a whole.
  void run() {
    for (int node = 0; node < order_.size(); ++node) {
      const Strided* own = Strided::of(order_[node].node);
      if (own != nullptr && is_repeatable(*own) && order_[node].users.size() <= kMaxUsers)
        weigh(order_[node], *own);
    }
  }

 private:
  struct Offer {
    int user;
    Splice splice;
    double added_cost;
  };

  void weigh(const RunOrder::Entry& shared, const Strided& own) {
    const mx::Stream& stream = shared.node.primitive().stream();
    std::vector<Offer> offers;
    double added_cost = 0;
    for (const int user : shared.users) {
      const mx::array& node = order_[user].node;
      const Strided* reader = Strided::of(node);
      if (reader == nullptr || !node.siblings().empty() || node.primitive().stream() != stream)
        continue;
      Offer& offer = offers.emplace_back(Offer{user});
      offer.splice.add(shared.node);
      offer.splice.add(node);
      added_cost += offer.added_cost =
          offer.splice.executable()->cost(stream) - reader->executable().cost(stream);
    }
    const bool goes = !shared.is_kept && offers.size() == shared.users.size() &&
                      added_cost < own.executable().cost(stream) &&
                      bytes_held_longer(shared.node, shared.users.back()) <= shared.node.nbytes();
    for (const Offer& offer : offers) {
      if (!goes && (offer.added_cost >= 0 || bytes_held_longer(shared.node, offer.user) > 0))
        continue;
      mx::array& node = order_[offer.user].node;
      node.primitive_ptr() = offer.splice.primitive(stream);
      node.inputs() = offer.splice.inputs();
      note_reads(offer.user);
    }
  }

  // Of the node's inputs, if `reader` reads them too. Small ones, such as a row's mean, count for
  // nothing.
  [[nodiscard]] size_t bytes_held_longer(const mx::array& node, int reader) const {
    constexpr size_t kSmallShare = 16;
    size_t bytes = 0;
    for (const mx::array& input : node.inputs()) {
      if (last_readers_.at(input.id()) < reader && input.nbytes() * kSmallShare > node.nbytes())
        bytes += input.nbytes();
    }
    return bytes;
  }

  void note_reads(int node) {
    for (const mx::array& input : order_[node].node.inputs()) {
      int& last = last_readers_[input.id()];
      last = std::max(last, node);
    }
  }

  RunOrder order_;
  std::unordered_map<std::uintptr_t, int> last_readers_;
};

}  // namespace

void recompute_shared_values(ArrayRefs roots, ArrayRefs stops) { Recomputer(roots, stops).run(); }

}  // namespace strided
