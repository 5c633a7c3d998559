// The pending part of a lazy graph, as a flat table. Nothing here recurses.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <unordered_map>
#include <vector>

#include "fuse/summary.h"
#include "host/id_map.h"
#include "mlx/array.h"

namespace strided {

using ArrayRefs = std::span<const mx::array* const>;

inline std::vector<const mx::array*> refs_to(const Arrays& arrays) {
  std::vector<const mx::array*> refs;
  refs.reserve(arrays.size());
  for (const mx::array& array : arrays) refs.push_back(&array);
  return refs;
}

// The table points at MLX's own input slots. Copies would change the use counts that it reads.
class Walk {
 public:
  static constexpr int kNotPending = -1;  // an array that is not pending

  struct Vertex {
    const mx::array* array;
    std::uintptr_t id = array->id();
    int first_edge = -1;  // stays -1 if the walk stopped here
    int edge_count = 0;
    int uses = 0;        // MLX's count, when the vertex was last met
    int references = 0;  // from the roots and from the vertices that were entered
    bool is_root = false;
    Summary summary;  // of a vertex that was entered

    [[nodiscard]] bool entered() const { return first_edge >= 0; }
  };

  struct Rules {
    // Enter only what the roots alone keep alive: the nodes that one call has just made.
    bool fresh_only = false;
    ArrayRefs stops;
    // Called once for each node before it is entered. False stops the walk.
    std::function<bool(const mx::array&)> admit;
    // Called on each sight of a node with siblings, before its uses are counted.
    std::function<void(const mx::array&, bool is_root)> on_siblings;
  };

  // Replaces the table, and keeps its memory.
  void run(ArrayRefs roots, const Rules& rules);

  // Orders the vertices again, each followed first by the input with the least below it.
  void put_short_branches_first();

  [[nodiscard]] std::span<const int> inputs(int vertex) const {
    return std::span(edges).subspan(vertices[vertex].first_edge, vertices[vertex].edge_count);
  }

  std::vector<Vertex> vertices;
  std::vector<int> edges;
  std::vector<int> root_vertices;
  std::vector<int> order;  // the entered vertices, each before its inputs
  bool has_float16_sum = false;
  bool has_op_to_open = false;

 private:
  int meet(const mx::array& array, bool is_root, const Rules& rules);
  void enter(int number, const Rules& rules);
  void sort(std::span<const int> heights = {});

  IdMap shared_;                         // the vertices that may be met again
  std::vector<const mx::array*> slots_;  // of the edges that are yet to be followed
  std::vector<int> stack_;
  std::vector<int> waiting_;
};

// By the id of the array that each replaces.
using Replacements = std::unordered_map<std::uintptr_t, mx::array>;

// Points the users' inputs, and the roots, at their replacements.
void redirect(const Replacements& replacements, std::span<const mx::array> users,
              std::span<mx::array* const> roots);

}  // namespace strided
