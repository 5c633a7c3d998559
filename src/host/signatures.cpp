#include "host/signatures.h"

#include <algorithm>

#include "ir/arithmetic.h"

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
  if (!is_real(operand.dtype()) || operand.ndim() != array.ndim()) return false;
  const Type type = to_dtype(operand.dtype()).type;
  const bool keeps_dtype = array.dtype() == operand.dtype();
  if (kind == NodeKind::ArgReduce) return array.dtype() == mx::uint32;
  if (kind != NodeKind::Reduce) return keeps_dtype && !is_integer(type);
  if (op == Op::Maximum || op == Op::Minimum) return keeps_dtype || array.dtype() == mx::bool_;
  if (!is_integer(type) || item_bytes(type) >= 4) return keeps_dtype;
  return array.dtype() == mx::int32 || array.dtype() == mx::uint32;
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
  if (operands == 0 || !array.siblings().empty()) return false;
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
    case NodeKind::Cast:
      return operands == 1 && is_real(array.inputs()[0].dtype()) && is_real(array.dtype());
    case NodeKind::Map:
      return is_map(array, op);
    case NodeKind::Concatenate:
      return is_uniform(array, operands, 1);
    case NodeKind::Pad:
      return is_uniform(array, 2, 1) && array.inputs()[1].size() == 1;
    case NodeKind::SliceUpdate:
      return is_uniform(array, 2, 1);
    case NodeKind::Reduce:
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
