// A piece of MLX's graph, copied out so that it can be compiled, compared and replayed.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "ir/ops.h"
#include "ir/types.h"

namespace strided {

// An MLX dtype: how its items are stored, and what they mean.
struct Dtype {
  enum Meaning : uint8_t { Number, Bool, Complex };
  Type type;
  Meaning meaning = Number;

  bool operator==(const Dtype&) const = default;
};

enum class NodeKind : uint8_t {
  Input,
  // Views, which cost nothing in MLX either.
  StopGradient,
  Broadcast,
  Transpose,  // params: the axes
  Slice,      // params: starts, then steps
  Window,     // over its operand's items, row by row. params: the strides, then the offset
  Squeeze,    // adds or drops unit axes
  // A view or a copy, as the strides allow.
  Reshape,
  // The rest write memory.
  Full,
  Contiguous,  // params: allow_col_major
  Arange,      // params: the start and the step. Each item is an I32, and exact in the dtype
  RandomBits,  // of one key
  Cast,        // from a complex dtype, of the real part
  Imag,
  Conjugate,
  Map,
  // Only ever the root. Its operands are the results. params: for each, the shape that it is stored
  // as, which is the root's, or has 1 for the axes of the rows that it folds.
  Results,
  // The source, and then its indices.
  Gather,        // params: the axes
  GatherAxis,    // params: the axis
  DynamicSlice,  // params: the axes
  Concatenate,   // params: the axis
  Pad,           // params: the items added before each axis
  // Updates of their first operand. Their op joins a new item to the old one, or is kAssign.
  SliceUpdate,    // params: as for Slice
  Scatter,        // the indices, and then the updates. params: the axes
  ScatterAxis,    // the same. params: the axis
  DynamicUpdate,  // the updates, and then the starts. params: the axes
  Reduce,         // params: the axes. A bool result is any (Maximum) or all (Minimum)
  Scan,           // params: the axis, reverse and inclusive
  ArgReduce,      // params: the axis
  Softmax,        // params: precise
  LogSumExp,
};

constexpr bool writes_memory(NodeKind kind) { return kind >= NodeKind::Full; }
constexpr bool is_elementwise(NodeKind kind) {
  return kind >= NodeKind::Cast && kind <= NodeKind::Map;
}
constexpr bool reduces(NodeKind kind) { return kind >= NodeKind::Reduce; }
// Its result has its operand's shape, and each item needs others of its row.
constexpr bool keeps_rows(NodeKind kind) {
  return kind == NodeKind::Scan || kind == NodeKind::Softmax;
}
constexpr bool is_piecewise(NodeKind kind) {
  return kind >= NodeKind::Concatenate && kind <= NodeKind::SliceUpdate;
}

constexpr bool updates(NodeKind kind) {
  return kind >= NodeKind::SliceUpdate && kind <= NodeKind::DynamicUpdate;
}

using Words = std::span<const int32_t>;

// Throws std::invalid_argument for a negative extent, or 2^63 bytes or more.
void check_shape(Words shape, Type type);

struct Node {
  NodeKind kind;
  Op op;  // of a Map, an update, a Reduce, a Scan or an ArgReduce
  Dtype dtype;
  Words args;  // earlier nodes
  Words shape;
  Words params;  // of an Input: its number

  [[nodiscard]] int rank() const { return static_cast<int>(shape.size()); }
  [[nodiscard]] int64_t size() const;
  [[nodiscard]] int64_t bytes() const { return size() * item_bytes(dtype.type); }
  [[nodiscard]] std::string_view name() const;
};

// What all gathers and scatters say, in one form.
struct Indexing {
  Indexing(const std::vector<Node>& nodes, int node);

  // How many items along an axis of the indexed array each index picks.
  [[nodiscard]] int64_t slice_length(const std::vector<Node>& nodes, int axis) const;

  Words axes;                // of the indexed array
  std::vector<int> indices;  // a node for each. A vector of starts is listed for each of its items
  int items;                 // the node that has what is gathered or scattered
  int index_rank;            // the indices vary along this many of its first axes
  bool is_along_axis;        // else its last axes are those of a slice
};

// Nodes in running order, the root last, as one run of words: cheap to write and to hash.
using RegionCode = std::vector<int32_t>;
void append(RegionCode& code, const Node& node);

class Region {
 public:
  // Checks the shape of each node.
  explicit Region(RegionCode code);
  Region(const Region&) = delete;  // the nodes point into the code
  Region& operator=(const Region&) = delete;

  [[nodiscard]] const RegionCode& code() const { return code_; }
  [[nodiscard]] const std::vector<Node>& nodes() const { return nodes_; }
  [[nodiscard]] const Node& root() const { return nodes_.back(); }
  [[nodiscard]] int root_number() const { return static_cast<int>(nodes_.size()) - 1; }
  [[nodiscard]] const std::vector<int>& results() const { return results_; }
  // The shape that a result's store addresses, given its place among the results.
  [[nodiscard]] Words stored_shape(size_t result) const;
  [[nodiscard]] bool has(NodeKind kind) const;
  // Whether a node reaches the root only through a StopGradient.
  [[nodiscard]] bool gradient_stops_before(int node) const { return !gets_gradient_[node]; }

 private:
  RegionCode code_;
  std::vector<Node> nodes_;
  std::vector<int> results_;
  std::vector<bool> gets_gradient_;
};

}  // namespace strided
