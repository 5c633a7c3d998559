#include "fuse/primitive.h"

#include <algorithm>
#include <stdexcept>

#include "host/nodes.h"
#include "runtime/device.h"

namespace strided {

std::shared_ptr<Strided> Strided::of_ops(std::span<const Op> ops, const Arrays& args,
                                         const mx::Stream& stream) {
  const Dtype dtype = to_dtype(args[0].dtype());
  const Words shape = shape_of(args[0]);
  RegionCode code;
  std::vector<int32_t> numbers;
  for (int32_t number = 0; number < std::ssize(args); ++number) {
    append(code, {NodeKind::Input, {}, dtype, {}, shape, {&number, 1}});
    numbers.push_back(number);
  }
  std::vector<int32_t> results;
  std::vector<int32_t> stored_shapes;
  for (const Op op : ops) {
    append(code, {NodeKind::Map, op, dtype, numbers, shape, {}});
    results.push_back(static_cast<int32_t>(numbers.size() + results.size()));
    stored_shapes.insert(stored_shapes.end(), shape.begin(), shape.end());
  }
  if (ops.size() > 1) append(code, {NodeKind::Results, {}, dtype, results, shape, stored_shapes});
  return std::make_shared<Strided>(stream, Executable::get(code),
                                   std::vector(args.size(), Boundary::Argument));
}

mx::array Strided::single_op(Op op, const Arrays& args, const mx::Stream& stream) {
  return {args[0].shape(), args[0].dtype(), of_ops({&op, 1}, args, stream), args};
}

std::shared_ptr<Strided> Strided::submitting() {
  auto copy = std::make_shared<Strided>(stream(), executable_, boundaries_);
  copy->submits_ = true;
  return copy;
}

void Strided::eval_gpu(const Arrays& inputs, Arrays& outputs) {
  executable_->run(inputs, outputs, stream());
  if (submits_) submit(stream());
}

bool Strided::is_equivalent(const mx::Primitive& other) const {
  return region().code() == static_cast<const Strided&>(other).region().code();
}

std::vector<mx::Shape> Strided::output_shapes(const Arrays& inputs) {
  for (const Node& node : region().nodes()) {
    if (node.kind == NodeKind::Input &&
        !std::ranges::equal(node.shape, shape_of(inputs[node.params[0]]))) {
      throw std::invalid_argument(
          "[mlx_strided] an array that was lowered outside a shapeless trace keeps its shapes, got "
          "an input of another shape.");
    }
  }
  std::vector<mx::Shape> shapes;
  for (const int result : region().results()) {
    const Words shape = region().nodes()[result].shape;
    shapes.emplace_back(shape.begin(), shape.end());
  }
  return shapes;
}

}  // namespace strided
