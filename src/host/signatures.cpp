#include "host/signatures.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "host/streams.h"
#include "ir/arithmetic.h"
#include "ir/program.h"

namespace strided {
namespace {

bool is_real(mx::Dtype dtype) { return is_known(dtype) && dtype != mx::complex64; }

bool is_map(const mx::array& array, Op op) {
  const std::vector<mx::array>& inputs = array.inputs();
  if (std::ssize(inputs) != info(op).arity) return false;
  const mx::Dtype dtype = inputs.back().dtype();
  const bool selects = op == Op::Select;
  return is_known(dtype) && is_defined(op, to_dtype(dtype)) &&
         inputs[0].dtype() == (selects ? mx::bool_ : dtype) &&
         (!selects || inputs[1].dtype() == dtype) &&
         array.dtype() == (info(op).has(kCompares) ? mx::bool_ : dtype);
}

bool is_reduction(const mx::array& array, NodeKind kind, Op op) {
  const mx::array& operand = array.inputs()[0];
  if (!is_known(operand.dtype()) || operand.ndim() != array.ndim()) return false;
  const Type type = to_dtype(operand.dtype()).type;
  const bool keeps_dtype = array.dtype() == operand.dtype();
  if (kind == NodeKind::ArgReduce) return array.dtype() == mx::uint32;
  if (kind == NodeKind::Scan) {
    if (!is_real(operand.dtype())) return keeps_dtype && (op == Op::Add || op == Op::Multiply);
    if (op == Op::LogAddExp) return keeps_dtype && !is_integer(type);
    return keeps_dtype || (operand.dtype() == mx::bool_ && array.dtype() == mx::int32);
  }
  if (kind != NodeKind::Reduce) return keeps_dtype && !is_integer(type);
  if (op == Op::Maximum || op == Op::Minimum) return keeps_dtype || array.dtype() == mx::bool_;
  if (!is_integer(type) || item_bytes(type) >= 4) return keeps_dtype;
  return array.dtype() == mx::int32 || array.dtype() == mx::uint32;
}

// MLX adds up the steps on the CPU and multiplies them on a GPU. Both are exact only for such
// ranges.
bool is_exact_range(const mx::array& array) {
  if (!is_real(array.dtype()) || array.dtype() == mx::bool_ || array.size() == 0) return false;
  const auto [start, stop, step] = as<mx::Arange>(array).state();
  const Type type = to_dtype(array.dtype()).type;
  const int digits = type == Type::BF16  ? 8
                     : type == Type::F16 ? 11
                     : type == Type::F32
                         ? 24
                         : std::min(31, 8 * item_bytes(type) - (is_unsigned(type) ? 0 : 1));
  const double reach = step * static_cast<double>(array.size() - 1);
  return start == std::trunc(start) && step == std::trunc(step) &&
         (start != 0 || !std::signbit(start)) &&
         (!is_unsigned(type) || std::min(start, step) >= 0) &&
         std::abs(start) + std::max(std::abs(reach), std::abs(step)) < std::ldexp(1, digits);
}

// `as_strided` may reach past its operand, into the buffer around it.
bool is_window(const mx::array& array) {
  const auto [shape, strides, offset] = as<mx::AsStrided>(array).state();
  const mx::array& operand = array.inputs()[0];
  if (strides.size() != array.ndim() || array.size() == 0 ||
      offset >= std::min<size_t>(operand.size(), INT32_MAX))
    return false;
  Range range{static_cast<int64_t>(offset), static_cast<int64_t>(offset)};
  for (size_t axis = 0; axis < strides.size(); ++axis) {
    if (!std::in_range<int32_t>(strides[axis])) return false;
    (strides[axis] < 0 ? range.lowest : range.highest) += strides[axis] * (shape[axis] - 1);
    if (range.lowest < 0 || std::cmp_greater_equal(range.highest, operand.size())) return false;
  }
  return true;
}

bool is_indexing(const mx::array& array, NodeKind kind, Op op) {
  thread_local std::vector<int32_t> axes;
  read_params(array, kind, axes);
  const Arrays& inputs = array.inputs();
  const bool has_starts = kind == NodeKind::DynamicSlice || kind == NodeKind::DynamicUpdate;
  const size_t index_count = has_starts ? 1 : axes.size();
  if (axes.empty() || inputs.size() != index_count + (updates(kind) ? 2 : 1)) return false;
  const mx::array& whole = inputs[0];
  const mx::array& items = !updates(kind) ? array : has_starts ? inputs[1] : inputs.back();
  const auto indices = std::span(inputs).subspan(has_starts ? inputs.size() - 1 : 1, index_count);
  const auto is_index = [&](const mx::array& index) {
    return is_real(index.dtype()) && mx::issubdtype(index.dtype(), mx::integer) &&
           index.shape() == indices[0].shape();
  };
  const auto is_axis = [&](int axis) {
    return axis >= 0 && std::cmp_less(axis, whole.ndim()) && std::ranges::count(axes, axis) == 1;
  };
  if (!is_known(array.dtype()) || whole.dtype() != array.dtype() ||
      items.dtype() != array.dtype() || (whole.size() == 0 && array.size() != 0) ||
      !std::ranges::all_of(indices, is_index) || !std::ranges::all_of(axes, is_axis))
    return false;
  // Metal has no atomic operation on 8 bytes.
  if (op != kAssign &&
      (!is_real(array.dtype()) || (array.itemsize() == 8 && uses_gpu(array.primitive().stream()))))
    return false;
  if (kind == NodeKind::GatherAxis || kind == NodeKind::ScatterAxis) {
    mx::Shape shape = whole.shape();
    if (items.ndim() == shape.size()) shape[axes[0]] = items.shape(axes[0]);
    return items.shape() == shape && indices[0].shape() == shape;
  }
  const size_t index_rank = has_starts ? 0 : indices[0].ndim();
  if (has_starts && (indices[0].ndim() > 1 || indices[0].size() != axes.size())) return false;
  const Words shape = shape_of(items);
  return shape.size() == index_rank + whole.ndim() &&
         std::ranges::equal(shape.first(index_rank), shape_of(indices[0]).first(index_rank)) &&
         std::ranges::equal(shape.last(whole.ndim()), whole.shape(), std::less_equal{});
}

}  // namespace

bool is_uniform(const mx::array& array, size_t operands, size_t results) {
  const auto is_alike = [&](const mx::array& other) { return other.dtype() == array.dtype(); };
  return is_known(array.dtype()) && array.inputs().size() == operands &&
         array.siblings().size() + 1 == results && std::ranges::all_of(array.inputs(), is_alike) &&
         std::ranges::all_of(array.siblings(), is_alike);
}

bool has_signature(const mx::array& array, NodeKind kind, Op op) {
  const size_t operands = array.inputs().size();
  if ((operands == 0) != (kind == NodeKind::Arange) || !array.siblings().empty()) return false;
  switch (kind) {
    case NodeKind::StopGradient:
    case NodeKind::Broadcast:  // in a shapeless trace it has more operands, which give its shape
    case NodeKind::Transpose:
    case NodeKind::Slice:
    case NodeKind::Squeeze:
    case NodeKind::Reshape:
    case NodeKind::Full:
    case NodeKind::Contiguous:
      return is_uniform(array, 1, 1);
    case NodeKind::Window:
      return is_uniform(array, 1, 1) && is_window(array);
    case NodeKind::Arange:
      return is_exact_range(array);
    case NodeKind::Gather:
    case NodeKind::GatherAxis:
    case NodeKind::DynamicSlice:
    case NodeKind::Scatter:
    case NodeKind::ScatterAxis:
    case NodeKind::DynamicUpdate:
      return is_indexing(array, kind, op);
    case NodeKind::Cast:
      return operands == 1 && is_known(array.inputs()[0].dtype()) && is_known(array.dtype());
    case NodeKind::Imag:
    case NodeKind::Conjugate:
      return operands == 1 && array.inputs()[0].dtype() == mx::complex64 &&
             array.dtype() == (kind == NodeKind::Imag ? mx::float32 : mx::complex64);
    case NodeKind::RandomBits:
      return is_uniform(array, 1, 1) && array.dtype() == mx::uint32 &&
             array.inputs()[0].shape() == mx::Shape{2} && std::in_range<int32_t>(array.size() + 1);
    case NodeKind::Map:
      return is_map(array, op);
    case NodeKind::Concatenate:
      return is_uniform(array, operands, 1);
    case NodeKind::Pad:
      return is_uniform(array, 2, 1) && array.inputs()[1].size() == 1;
    case NodeKind::SliceUpdate:
      return is_uniform(array, 2, 1) && (op == kAssign || is_real(array.dtype()));
    case NodeKind::Reduce:
    case NodeKind::Scan:
    case NodeKind::ArgReduce:
    case NodeKind::Softmax:
    case NodeKind::LogSumExp:
      return operands == 1 && is_reduction(array, kind, op);
    case NodeKind::Input:
    case NodeKind::Results:
      break;
  }
  return false;
}

}  // namespace strided
