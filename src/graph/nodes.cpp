#include "graph/nodes.h"

#include <algorithm>
#include <array>

#include "graph/evaluate.h"
#include "graph/internals.h"
#include "graph/primitive.h"
#include "graph/summary.h"
#include "mlx/ops.h"

namespace strided {
namespace {

constexpr auto kDtypes = std::to_array<std::pair<mx::Dtype, Dtype>>({
    {mx::bool_, {Type::U8, Dtype::Bool}},
    {mx::uint8, {Type::U8}},
    {mx::uint16, {Type::U16}},
    {mx::uint32, {Type::U32}},
    {mx::uint64, {Type::U64}},
    {mx::int8, {Type::I8}},
    {mx::int16, {Type::I16}},
    {mx::int32, {Type::I32}},
    {mx::int64, {Type::I64}},
    {mx::float16, {Type::F16}},
    {mx::float32, {Type::F32}},
    {mx::float64, {Type::F64}},
    {mx::bfloat16, {Type::BF16}},
    {mx::complex64, {Type::U64, Dtype::Complex}},
});

constexpr bool is_in_mlx_order() {
  for (size_t i = 0; i < kDtypes.size(); ++i) {
    if (static_cast<size_t>(kDtypes[i].first.val()) != i) return false;
  }
  return true;
}
static_assert(is_in_mlx_order());

// The stop that gives `count` items. MLX would count a stop of -1 from the end of the axis.
mx::Shape slice_stops(Words starts, Words steps, Words counts, const mx::Shape& shape) {
  mx::Shape stops;
  for (size_t axis = 0; axis < starts.size(); ++axis) {
    const int64_t last = starts[axis] + int64_t{steps[axis]} * (counts[axis] - 1);
    const int64_t stop = counts[axis] == 0 ? starts[axis] : last + (steps[axis] < 0 ? -1 : 1);
    stops.push_back(static_cast<int32_t>(stop < 0 && counts[axis] > 0 ? -shape[axis] - 1 : stop));
  }
  return stops;
}

mx::Shape to_shape(Words words) { return {words.begin(), words.end()}; }

mx::array rebuild_reduction(const Node& node, const mx::array& a, const mx::Stream& s) {
  const std::vector<int> axes(node.params.begin(), node.params.end());
  const bool highest = node.op == Op::Maximum;
  if (node.kind == NodeKind::ArgReduce) {
    return highest ? mx::argmax(a, axes[0], true, s) : mx::argmin(a, axes[0], true, s);
  }
  if (node.dtype.meaning == Dtype::Bool) {
    return highest ? mx::any(a, axes, true, s) : mx::all(a, axes, true, s);
  }
  if (node.op == Op::Add) return mx::sum(a, axes, true, s);
  if (node.op == Op::Multiply) return mx::prod(a, axes, true, s);
  return highest ? mx::max(a, axes, true, s) : mx::min(a, axes, true, s);
}

mx::array rebuild(const Node& node, const std::vector<mx::array>& args, const mx::Stream& s) {
  const mx::array& a = args[0];
  const mx::Shape shape = to_shape(node.shape);
  switch (node.kind) {
    case NodeKind::StopGradient:
      return mx::stop_gradient(a, s);
    case NodeKind::Broadcast:
      return mx::broadcast_to(a, shape, s);
    case NodeKind::Transpose:
      return mx::transpose(a, std::vector<int>(node.params.begin(), node.params.end()), s);
    case NodeKind::Squeeze:
    case NodeKind::Reshape:
      return mx::reshape(a, shape, s);
    case NodeKind::Full:
      return mx::full(shape, a, a.dtype(), s);
    case NodeKind::Contiguous:
      return mx::contiguous(a, node.params[0] != 0, s);
    case NodeKind::Cast:
      return mx::astype(a, to_mlx(node.dtype), s);
    case NodeKind::Map:
      return apply(node.op, args, s);
    case NodeKind::Concatenate:
      return mx::concatenate(args, node.params[0], s);
    case NodeKind::Pad: {
      std::vector<std::pair<int, int>> widths;
      for (int axis = 0; axis < node.rank(); ++axis) {
        widths.emplace_back(node.params[axis], shape[axis] - a.shape(axis) - node.params[axis]);
      }
      return mx::pad(a, widths, args[1], "constant", s);
    }
    case NodeKind::Slice:
    case NodeKind::SliceUpdate: {
      const Words starts = node.params.first(node.rank());
      const Words steps = node.params.last(node.rank());
      const bool updates = node.kind == NodeKind::SliceUpdate;
      const mx::Shape stops =
          slice_stops(starts, steps, updates ? shape_of(args[1]) : node.shape, a.shape());
      return updates ? mx::slice_update(a, args[1], to_shape(starts), stops, to_shape(steps), s)
                     : mx::slice(a, to_shape(starts), stops, to_shape(steps), s);
    }
    case NodeKind::Softmax:
      return mx::softmax(a, std::vector<int>{-1}, node.params[0] != 0, s);
    case NodeKind::LogSumExp:
      return mx::logsumexp(a, std::vector<int>{-1}, true, s);
    default:
      return rebuild_reduction(node, a, s);
  }
}

template <int kArity, typename Function>
mx::array call(const Function& function, const std::vector<mx::array>& args) {
  if constexpr (kArity == 1) {
    return function(args[0]);
  } else if constexpr (kArity == 2) {
    return function(args[0], args[1]);
  } else {
    return function(args[0], args[1], args[2]);
  }
}

}  // namespace

Dtype to_dtype(mx::Dtype dtype) { return kDtypes[static_cast<int>(dtype.val())].second; }

mx::Dtype to_mlx(Dtype dtype) {
  return std::ranges::find(kDtypes, dtype, &std::pair<mx::Dtype, Dtype>::second)->first;
}

void read_params(const mx::array& array, NodeKind kind, std::vector<int32_t>& params) {
  params.clear();
  const auto add = [&](const auto&... lists) {
    (params.insert(params.end(), lists.begin(), lists.end()), ...);
  };
  switch (kind) {
    case NodeKind::Transpose:
      return add(as<mx::Transpose>(array).state());
    case NodeKind::Slice: {
      const auto [starts, stops, steps] = as<mx::Slice>(array).state();
      return add(starts, steps);
    }
    case NodeKind::SliceUpdate: {
      const auto [reduction, starts, stops, steps] = as<mx::SliceUpdate>(array).state();
      return add(starts, steps);
    }
    case NodeKind::Pad: {
      const auto [axes, before, after] = as<mx::Pad>(array).state();
      const int rank = static_cast<int>(array.ndim());
      params.resize(rank);
      for (size_t i = 0; i < axes.size(); ++i) params[(axes[i] + rank) % rank] += before[i];
      return;
    }
    case NodeKind::Reduce:
      return add(as<mx::Reduce>(array).state().second);
    case NodeKind::Contiguous:
      return params.push_back(allows_column_major(as<mx::Contiguous>(array)) ? 1 : 0);
    case NodeKind::Concatenate:
      return params.push_back(as<mx::Concatenate>(array).state());
    case NodeKind::ArgReduce:
      // The CPU is quicker over two passes of narrow steps, with the row in its cache.
      return add(std::array{as<mx::ArgReduce>(array).state().second,
                            uses_gpu(array.primitive().stream()) ? 1 : 0});
    case NodeKind::Softmax:
      return params.push_back(as<mx::Softmax>(array).state() ? 1 : 0);
    default:
      return;
  }
}

mx::Shape start_of_piece(const mx::array& piece) {
  const int axis = as<mx::Split>(piece).state().second;
  mx::Shape start(piece.ndim(), 0);
  for (int i = 0; i < static_cast<int>(piece.sibling_position()); ++i) {
    start[axis] += piece.siblings()[i].shape(axis);
  }
  return start;
}

mx::array apply(Op op, const std::vector<mx::array>& args, const mx::Stream& stream) {
  switch (op) {
#define STRIDED_CALL(op, name, arity, ...) \
  case Op::op:                             \
    return call<arity>([&](const auto&... a) { return mx::name(a..., stream); }, args);
    STRIDED_MLX_OPS(STRIDED_CALL)
#undef STRIDED_CALL
    default:
      return Strided::single_op(op, args, stream);
  }
}

mx::array remake(const mx::array& array, const std::vector<mx::array>& args,
                 const mx::Stream& stream) {
  const auto [kind, op] = meaning_of(array).value();
  std::vector<int32_t> params;
  read_params(array, kind, params);
  return rebuild({kind, op, to_dtype(array.dtype()), {}, shape_of(array), params}, args, stream);
}

mx::array replay(const Region& region, const std::vector<mx::array>& inputs,
                 const mx::Stream& stream) {
  std::vector<mx::array> values;
  for (const Node& node : region.nodes()) {
    std::vector<mx::array> args;
    for (const int arg : node.args) args.push_back(values[arg]);
    values.push_back(node.kind == NodeKind::Input ? inputs[node.params[0]]
                                                  : rebuild(node, args, stream));
  }
  return values.back();
}

}  // namespace strided
