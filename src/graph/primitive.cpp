#include "graph/primitive.h"

#include <algorithm>
#include <stdexcept>

#include "graph/evaluate.h"
#include "graph/lower.h"
#include "graph/nodes.h"
#include "graph/transforms.h"

namespace strided {
namespace {

// The replayed graph is gone by now, so what the transform made is all that is fresh.
std::vector<mx::array> lowered(std::vector<mx::array> arrays) {
  std::vector<const mx::array*> roots;
  roots.reserve(arrays.size());
  for (const mx::array& array : arrays) roots.push_back(&array);
  lower_call(roots, false);
  return arrays;
}

}  // namespace

mx::array Strided::single_op(Op op, const std::vector<mx::array>& args, const mx::Stream& stream) {
  const Dtype dtype = to_dtype(args[0].dtype());
  const Words shape = shape_of(args[0]);
  RegionCode code;
  std::vector<int32_t> numbers;
  for (int32_t number = 0; number < std::ssize(args); ++number) {
    append(code, {NodeKind::Input, {}, dtype, {}, shape, {&number, 1}});
    numbers.push_back(number);
  }
  append(code, {NodeKind::Map, op, dtype, numbers, shape, {}});
  return {args[0].shape(), args[0].dtype(),
          std::make_shared<Strided>(stream, CompiledRegion::get(code),
                                    std::vector(args.size(), Boundary::Argument)),
          args};
}

bool Strided::is_equivalent(const mx::Primitive& other) const {
  return region().code() == static_cast<const Strided&>(other).region().code();
}

std::vector<mx::Shape> Strided::output_shapes(const std::vector<mx::array>& inputs) {
  for (const Node& node : region().nodes()) {
    if (node.kind == NodeKind::Input &&
        !std::ranges::equal(node.shape, shape_of(inputs[node.params[0]]))) {
      throw std::invalid_argument(
          "[mlx_strided] an array that was lowered outside a shapeless trace keeps its shapes, got "
          "an input of another shape.");
    }
  }
  return {mx::Shape(region().root().shape.begin(), region().root().shape.end())};
}

void Strided::eval_cpu(const std::vector<mx::array>& inputs, std::vector<mx::array>& outputs) {
  evaluate(*compiled_, inputs, outputs[0], stream());
}

void Strided::eval_gpu(const std::vector<mx::array>& inputs, std::vector<mx::array>& outputs) {
  evaluate(*compiled_, inputs, outputs[0], stream());
}

std::vector<mx::array> Strided::vjp(const std::vector<mx::array>& primals,
                                    const std::vector<mx::array>& cotangents,
                                    const std::vector<int>& argnums,
                                    const std::vector<mx::array>& outputs) {
  return lowered(replay_vjp(region(), primals, cotangents[0], argnums, outputs[0], stream()));
}

std::vector<mx::array> Strided::jvp(const std::vector<mx::array>& primals,
                                    const std::vector<mx::array>& tangents,
                                    const std::vector<int>& argnums) {
  return lowered(replay_jvp(region(), primals, tangents, argnums, stream()));
}

std::pair<std::vector<mx::array>, std::vector<int>> Strided::vmap(
    const std::vector<mx::array>& inputs, const std::vector<int>& axes) {
  auto result = replay_vmap(region(), inputs, axes, stream());
  result.first = lowered(std::move(result.first));
  return result;
}

}  // namespace strided
