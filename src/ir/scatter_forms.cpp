#include "ir/scatter_forms.h"

#include <algorithm>
#include <numeric>
#include <utility>

namespace strided {
namespace {

// Past this many for an item, storing each update once moves less.
constexpr int64_t kMaxWindowsOfItem = 16;

// The node whose items this one has, in the same order.
const Node& before_reshapes(const std::vector<Node>& nodes, int number) {
  const auto keeps_order = [&](const Node& node) {
    return node.kind == NodeKind::Reshape || node.kind == NodeKind::Squeeze ||
           node.kind == NodeKind::StopGradient || node.kind == NodeKind::Contiguous;
  };
  while (keeps_order(nodes[number])) number = nodes[number].args[0];
  return nodes[number];
}

bool counts_up(const Node& node) {
  return node.kind == NodeKind::Arange && item_bytes(node.dtype.type) >= 4 && node.params[0] >= 0 &&
         node.params[1] == 1;
}

}  // namespace

std::optional<size_t> counting_index(const std::vector<Node>& nodes, const Indexing& indexing) {
  for (size_t i = 0; i < indexing.indices.size() && indexing.index_rank == 1; ++i) {
    if (counts_up(before_reshapes(nodes, indexing.indices[i]))) return i;
  }
  return std::nullopt;
}

bool is_compared(const std::vector<Node>& nodes, int scatter) {
  const Node& node = nodes[scatter];
  const Indexing indexing(nodes, scatter);
  const Words updates = nodes[indexing.items].shape;
  if (node.kind == NodeKind::ScatterAxis) return updates[indexing.axes[0]] == 1;
  if (node.kind != NodeKind::Scatter || !counting_index(nodes, indexing)) return false;
  for (int axis = 0; axis < node.rank(); ++axis) {
    const bool is_indexed = std::ranges::count(indexing.axes, axis) > 0;
    if (updates[1 + axis] != (is_indexed ? 1 : node.shape[axis])) return false;
  }
  return true;
}

std::optional<OverlapAdd> as_overlap_add(const std::vector<Node>& nodes, int scatter) {
  const Node& node = nodes[scatter];
  if (node.kind != NodeKind::Scatter || node.op != Op::Add || node.rank() != 1) return std::nullopt;
  const Indexing indexing(nodes, scatter);
  const Node& windows = before_reshapes(nodes, indexing.indices[0]);
  if (windows.kind != NodeKind::Window || windows.size() != nodes[indexing.items].size() ||
      windows.size() == 0 || node.dtype.meaning != Dtype::Number)
    return std::nullopt;
  const Node& range = before_reshapes(nodes, windows.args[0]);
  if (!counts_up(range) || range.params[0] != 0 || range.size() != node.size()) return std::nullopt;

  std::vector<OverlapAdd::Axis> axes;
  for (int axis = 0; axis < windows.rank(); ++axis) {
    if (windows.shape[axis] == 1) continue;
    if (windows.params[axis] <= 0) return std::nullopt;
    axes.push_back({axis, windows.params[axis], windows.shape[axis]});
  }
  std::ranges::stable_sort(
      axes, {}, [](const OverlapAdd::Axis& axis) { return std::pair(axis.stride, axis.extent); });
  const int64_t offset = windows.params.back();
  OverlapAdd form{.windows = &windows};
  OverlapAdd::Digit digit;
  int64_t unit = 1;  // of the digit in hand
  const auto end_digit = [&](int64_t next_unit) {
    digit.offset = offset % next_unit / unit;
    form.lengths.insert(form.lengths.begin(), static_cast<int32_t>(next_unit / unit));
    form.digits.insert(form.digits.begin(), std::exchange(digit, {}));
    unit = next_unit;
  };
  int64_t reach = 0;
  int64_t windows_of_item = 1;
  for (auto axis = axes.begin(); axis != axes.end(); ++axis) {
    const int64_t stride = axis->stride;
    const auto is_multiple = [&](const OverlapAdd::Axis& other) {
      return other.stride % stride == 0;
    };
    if (stride > unit && offset % stride + reach < stride && node.size() % stride == 0 &&
        std::all_of(axis, axes.end(), is_multiple))
      end_digit(stride);
    const int64_t candidates = reach / stride + 1;
    if ((windows_of_item *= candidates) > kMaxWindowsOfItem) return std::nullopt;
    digit.axes.insert(digit.axes.begin(), {axis->number, stride / unit, axis->extent, candidates});
    reach += stride * (axis->extent - 1);
  }
  end_digit(node.size());
  return form;
}

}  // namespace strided
