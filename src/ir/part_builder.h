// Builds the part for one space, or stops at an obstacle or at a request for other spaces.
#pragma once

#include <optional>
#include <unordered_map>

#include "ir/arithmetic.h"
#include "ir/cuts.h"
#include "ir/index_math.h"
#include "ir/obstacle.h"
#include "ir/space.h"

namespace strided {

enum class Edges : uint8_t { InPieces, Masked };

// What holds for a region in every space.
struct Facts {
  Facts(const Region& region, Edges edges);

  const Region& region;
  const std::vector<Node>& nodes;
  Edges edges;
  std::unordered_map<int, Dims> piece_starts;
};

// Whether the node, as a root, is its base with a second loop that stores the updates.
bool stores_updates(const std::vector<Node>& nodes, int node);

class PartBuilder {
 public:
  PartBuilder(const Facts& facts, const Space& space);

  // The space covers the node.
  bool build(int root);
  // The space covers the updates of a node that `stores_updates`.
  bool build_updates(int root);

  Part part;
  Navigator navigator;
  Obstacle obstacle{Obstacle::TooLarge, 0};
  std::vector<Visit> visits;
  bool has_masks = false;

 private:
  using Value = std::optional<int>;

  std::nullopt_t stop(Obstacle::Reason reason, int node);
  bool store(int result, Words stored_shape, Words loop_shape);
  bool has_whole_rows(int root);
  Value value_at(int number, const Place& place);
  Value compute(int number, const Place& place);
  Value broadcast(int arg, const Place& place);
  // The value at `inner`, for a user at `place`.
  Value repeated(int arg, const Place& inner, const Place& place);
  [[nodiscard]] bool gathers_often(int value, const Place& place) const;
  Value map(const Node& node, const Place& place);
  Value reduction(int number, const Place& place);

  // In pieces.cpp.
  Value concatenation(int number, Place place);
  Value roll(int number, Place place);
  Value masked_concatenation(int number, const Place& place);
  Value overlay(int number, Place place);
  // Makes the place one in a slice of `count` items from `first`, or the nearest to that. Returns
  // the condition that it was inside, or nothing if it never is.
  std::optional<int> enter(Place& place, int axis, int64_t first, int64_t count);
  // What the node makes of `update` and the value that it lies over, where `condition` holds.
  int updated(const Node& node, int condition, int update, int old);

  // In indexing.cpp.
  // One of the indices of a gather or a scatter, as IndexMath::wrapped gives it.
  Value index_at(const Indexing& indexing, size_t which, const Place& place, int64_t length);
  int arange(const Node& node, const Place& place);
  Value gather(int number, const Place& place);
  Value scatter_at(int number, const Place& place);
  Value compared_scatter(int number, const Place& place);

  // In random_bits.cpp.
  Value random_bits(int number, const Place& place);

  // In windows.cpp.
  Value window(int number, const Place& place);
  Value overlap_add(int number, const Place& place);

  const Facts& facts_;
  const std::vector<Node>& nodes_;
  const Space& space_;
  Arithmetic arithmetic_;
  IndexMath indices_;
  std::vector<int> values_;  // of the visits
  int depth_ = 0;

  // A place in some windows that, wherever its value counts, is this item of their flat operand.
  // So the gradient of a maximum reads the item once, and not once for each window.
  struct KnownWindow {
    const Node* windows;
    Place place;
    Place item;
  };
  std::vector<KnownWindow> known_windows_;
};

}  // namespace strided
