#include "host/stock_ops.h"

#include <stdexcept>

#include "host/meaning.h"
#include "mlx/ops.h"
#include "mlx/random.h"

namespace strided {
namespace {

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
  return fold(node.op, a, axes, s);
}

mx::array rebuild_slice_update(const Node& node, const Arrays& args, const mx::Stream& s) {
  const Words starts = node.params.first(node.rank());
  const Words steps = node.params.last(node.rank());
  using Update = mx::array (*)(const mx::array&, const mx::array&, mx::Shape, mx::Shape, mx::Shape,
                               mx::StreamOrDevice);
  Update update = mx::slice_update;
  if (node.op == Op::Add) update = mx::slice_update_add;
  if (node.op == Op::Multiply) update = mx::slice_update_prod;
  if (node.op == Op::Maximum) update = mx::slice_update_max;
  if (node.op == Op::Minimum) update = mx::slice_update_min;
  return update(args[0], args[1], to_shape(starts),
                slice_stops(starts, steps, shape_of(args[1]), args[0].shape()), to_shape(steps), s);
}

mx::array rebuild_indexing(const Node& node, const Arrays& args, const mx::Stream& s) {
  const mx::array& a = args[0];
  const std::vector<int> axes(node.params.begin(), node.params.end());
  switch (node.kind) {
    case NodeKind::Gather:
      return mx::gather(a, Arrays(args.begin() + 1, args.end()), axes,
                        to_shape(node.shape.last(a.ndim())), s);
    case NodeKind::GatherAxis:
      return mx::take_along_axis(a, args[1], axes[0], s);
    case NodeKind::DynamicSlice:
      return mx::slice(a, args[1], axes, to_shape(node.shape), s);
    case NodeKind::DynamicUpdate:
      return mx::slice_update(
          a,
          node.op == kAssign
              ? args[1]
              : apply(node.op, {mx::slice(a, args[2], axes, args[1].shape(), s), args[1]}, s),
          args[2], axes, s);
    case NodeKind::ScatterAxis:
      return (node.op == kAssign ? mx::put_along_axis : mx::scatter_add_axis)(a, args[1], args[2],
                                                                              axes[0], s);
    default:
      break;
  }
  using Scatter = mx::array (*)(const mx::array&, const Arrays&, const mx::array&,
                                const std::vector<int>&, mx::StreamOrDevice);
  Scatter scatter = mx::scatter;
  if (node.op == Op::Add) scatter = mx::scatter_add;
  if (node.op == Op::Multiply) scatter = mx::scatter_prod;
  if (node.op == Op::Maximum) scatter = mx::scatter_max;
  if (node.op == Op::Minimum) scatter = mx::scatter_min;
  return scatter(a, Arrays(args.begin() + 1, args.end() - 1), args.back(), axes, s);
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

mx::array apply(Op op, const std::vector<mx::array>& args, const mx::Stream& stream) {
  switch (op) {
#define STRIDED_CALL(op, name, arity, ...) \
  case Op::op:                             \
    return call<arity>([&](const auto&... a) { return mx::name(a..., stream); }, args);
    STRIDED_MLX_OPS(STRIDED_CALL)
#undef STRIDED_CALL
    default:
      throw std::logic_error("[mlx_strided] MLX must have the op, got " +
                             std::string(info(op).name) + ".");
  }
}

mx::array fold(Op op, const mx::array& a, const std::vector<int>& axes, const mx::Stream& s) {
  if (op == Op::Add) return mx::sum(a, axes, true, s);
  if (op == Op::Multiply) return mx::prod(a, axes, true, s);
  if (op == Op::LogAddExp) return mx::logsumexp(a, axes, true, s);
  return op == Op::Maximum ? mx::max(a, axes, true, s) : mx::min(a, axes, true, s);
}

mx::array scan(Op op, const mx::array& a, int axis, bool reverse, bool inclusive,
               const mx::Stream& s) {
  if (op == Op::Add) return mx::cumsum(a, axis, reverse, inclusive, s);
  if (op == Op::Multiply) return mx::cumprod(a, axis, reverse, inclusive, s);
  if (op == Op::LogAddExp) return mx::logcumsumexp(a, axis, reverse, inclusive, s);
  return op == Op::Maximum ? mx::cummax(a, axis, reverse, inclusive, s)
                           : mx::cummin(a, axis, reverse, inclusive, s);
}

mx::array rebuild(const Node& node, const std::vector<mx::array>& args, const mx::Stream& s) {
  if (node.kind == NodeKind::Arange) {
    const double start = node.params[0];
    const double step = node.params[1];
    return mx::arange(start, start + step * node.shape[0], step, to_mlx(node.dtype), s);
  }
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
    case NodeKind::Imag:
      return mx::imag(a, s);
    case NodeKind::Conjugate:
      return mx::conjugate(a, s);
    case NodeKind::RandomBits:
      return mx::random::bits(shape, sizeof(uint32_t), a, s);
    case NodeKind::Scan:
      return scan(node.op, a, node.params[0], node.params[1] != 0, node.params[2] != 0, s);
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
    case NodeKind::Slice: {
      const Words starts = node.params.first(node.rank());
      const Words steps = node.params.last(node.rank());
      return mx::slice(a, to_shape(starts), slice_stops(starts, steps, node.shape, a.shape()),
                       to_shape(steps), s);
    }
    case NodeKind::Window:
      return mx::as_strided(a, shape, {node.params.begin(), node.params.end() - 1},
                            node.params.back(), s);
    case NodeKind::SliceUpdate:
      return rebuild_slice_update(node, args, s);
    case NodeKind::Gather:
    case NodeKind::GatherAxis:
    case NodeKind::DynamicSlice:
    case NodeKind::Scatter:
    case NodeKind::ScatterAxis:
    case NodeKind::DynamicUpdate:
      return rebuild_indexing(node, args, s);
    case NodeKind::Softmax:
      return mx::softmax(a, std::vector<int>{-1}, node.params[0] != 0, s);
    case NodeKind::LogSumExp:
      return mx::logsumexp(a, std::vector<int>{-1}, true, s);
    case NodeKind::Reduce:
    case NodeKind::ArgReduce:
      return rebuild_reduction(node, a, s);
    case NodeKind::Results:
    case NodeKind::Input:
    case NodeKind::Arange:
      break;
  }
  throw std::logic_error(
      "[mlx_strided] a node to rebuild must be an op, got an input or a list of results.");
}

mx::array remake(const mx::array& array, const std::vector<mx::array>& args,
                 const mx::Stream& stream) {
  const auto [kind, op] = meaning_of(array).value();
  std::vector<int32_t> params;
  read_params(array, kind, params);
  return rebuild({kind, op, to_dtype(array.dtype()), {}, shape_of(array), params}, args, stream);
}

void become(mx::array array, const mx::array& fresh) {
  array.set_siblings({}, 0);
  array.primitive_ptr() = fresh.primitive_ptr();
  array.inputs() = fresh.inputs();
}

}  // namespace strided
