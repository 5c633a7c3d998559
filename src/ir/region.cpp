#include "ir/region.h"

#include <algorithm>
#include <array>
#include <bit>
#include <stdexcept>
#include <string>

namespace strided {
namespace {

struct Header {
  NodeKind kind;
  Op op;
  Dtype dtype;
};
constexpr int kHeaderWords = 4;

}  // namespace

void check_shape(Words shape, Type type) {
  int64_t bytes = item_bytes(type);
  for (const int32_t extent : shape) {
    if (extent >= 0 && !__builtin_mul_overflow(bytes, std::max(extent, 1), &bytes)) continue;
    std::string text;
    for (const int32_t each : shape) text += (text.empty() ? "" : ", ") + std::to_string(each);
    throw std::invalid_argument(
        "[mlx_strided] an array must have no negative extent and under 2^63 bytes, got shape (" +
        text + ").");
  }
}

int64_t Node::size() const {
  int64_t count = 1;
  for (const int32_t extent : shape) count *= extent;
  return count;
}

std::string_view Node::name() const {
  static constexpr std::array kOps{
#define STRIDED_NAME(op, ...) #op,
      STRIDED_OPS(STRIDED_NAME)
#undef STRIDED_NAME
  };
  static constexpr std::array kKinds{"Input",
                                     "StopGradient",
                                     "Broadcast",
                                     "Transpose",
                                     "Slice",
                                     "AsStrided",
                                     "Squeeze",
                                     "Reshape",
                                     "Full",
                                     "Contiguous",
                                     "Arange",
                                     "RandomBits",
                                     "AsType",
                                     "Imag",
                                     "Conjugate",
                                     "",
                                     "Results",
                                     "Gather",
                                     "GatherAxis",
                                     "DynamicSlice",
                                     "Concatenate",
                                     "Pad",
                                     "SliceUpdate",
                                     "Scatter",
                                     "ScatterAxis",
                                     "DynamicSliceUpdate",
                                     "",
                                     "",
                                     "ArgReduce",
                                     "Softmax",
                                     "LogSumExp"};
  static_assert(kKinds.size() == static_cast<size_t>(NodeKind::LogSumExp) + 1);
  if (kind == NodeKind::Map) return kOps[static_cast<int>(op)];
  if (kind == NodeKind::Scan) {
    if (op == Op::LogAddExp) return "CumLogAddExp";
    if (op == Op::Add || op == Op::Multiply) return op == Op::Add ? "CumSum" : "CumProd";
    return op == Op::Maximum ? "CumMax" : "CumMin";
  }
  if (kind != NodeKind::Reduce) return kKinds[static_cast<int>(kind)];
  if (op == Op::Add || op == Op::Multiply) return op == Op::Add ? "Sum" : "Prod";
  return op == Op::Maximum ? "Max" : "Min";
}

Indexing::Indexing(const std::vector<Node>& nodes, int number) : axes(nodes[number].params) {
  const Node& node = nodes[number];
  const bool has_starts =
      node.kind == NodeKind::DynamicSlice || node.kind == NodeKind::DynamicUpdate;
  is_along_axis = node.kind == NodeKind::GatherAxis || node.kind == NodeKind::ScatterAxis;
  for (size_t i = 0; i < axes.size(); ++i)
    indices.push_back(has_starts ? node.args.back() : node.args[1 + i]);
  items = !updates(node.kind) ? number : has_starts ? node.args[1] : node.args.back();
  index_rank = has_starts ? 0 : nodes[indices[0]].rank();
}

int64_t Indexing::slice_length(const std::vector<Node>& nodes, int axis) const {
  return is_along_axis ? 1 : nodes[items].shape[index_rank + axis];
}

void append(RegionCode& code, const Node& node) {
  // Word by word: the lists are so short that copying them in bulk takes longer.
  code.push_back(std::bit_cast<int32_t>(Header{node.kind, node.op, node.dtype}));
  code.push_back(static_cast<int32_t>(node.args.size()));
  code.push_back(static_cast<int32_t>(node.shape.size()));
  code.push_back(static_cast<int32_t>(node.params.size()));
  for (const int32_t word : node.args) code.push_back(word);
  for (const int32_t word : node.shape) code.push_back(word);
  for (const int32_t word : node.params) code.push_back(word);
}

Region::Region(RegionCode code) : code_(std::move(code)) {
  for (Words rest = code_; !rest.empty();) {
    const Words head = rest.first(kHeaderWords);
    rest = rest.subspan(kHeaderWords);
    const auto take = [&rest](int32_t count) {
      const Words words = rest.first(count);
      rest = rest.subspan(count);
      return words;
    };
    const auto header = std::bit_cast<Header>(head[0]);
    nodes_.push_back(
        {header.kind, header.op, header.dtype, take(head[1]), take(head[2]), take(head[3])});
    check_shape(nodes_.back().shape, header.dtype.type);
  }
  results_ = {root_number()};
  if (root().kind == NodeKind::Results) results_.assign(root().args.begin(), root().args.end());
  gets_gradient_.resize(nodes_.size());
  gets_gradient_.back() = true;
  for (int i = root_number(); i >= 0; --i) {
    if (!gets_gradient_[i] || nodes_[i].kind == NodeKind::StopGradient) continue;
    for (const int arg : nodes_[i].args) gets_gradient_[arg] = true;
  }
}

Words Region::stored_shape(size_t result) const {
  if (root().kind != NodeKind::Results) return root().shape;
  return root().params.subspan(result * root().rank(), root().rank());
}

bool Region::has(NodeKind kind) const {
  return std::ranges::find(nodes_, kind, &Node::kind) != nodes_.end();
}

}  // namespace strided
