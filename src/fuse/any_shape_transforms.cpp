// MLX's rules keep the shapes that they see: that of a broadcast, for one, sums only the axes that
// grew in the first call. So the transform of a recipe is a recipe, which applies them anew. A tape
// is first taken apart, into a recipe for each step that can have one.
#include <algorithm>

#include "fuse/any_shape.h"
#include "fuse/resolve.h"
#include "fuse/transforms.h"
#include "mlx/ops.h"

namespace strided {
namespace {

void make_transformable(const Tape::Step& step, Arrays args, Arrays& values) {
  const mx::Stream stream = step.primitive->stream();
  const std::string_view name = stock_name(*step.primitive);
  if (name == "Prod") {  // over several axes, its rule keeps the shapes
    const std::vector<int> axes = static_cast<const mx::Reduce&>(*step.primitive).state().second;
    for (const int axis : axes) args[0] = mx::prod(args[0], axis, true, stream);
    values.push_back(args[0]);
  } else if (name == "StopGradient" || has_foreign_derivatives(*step.primitive) ||
             AnyShape::of(*step.primitive) != nullptr) {
    step.make_with_inferred_shapes(args, values);
  } else {
    const auto recipe = [step](const Arrays& operands) { return resolve(step, operands); };
    values.push_back(AnyShape::node(recipe, std::move(args), stream));
  }
}

mx::array taken_apart(const Tape& tape, const Arrays& inputs) {
  return tape.replay(inputs, make_transformable)[0];
}

Arrays joined(Arrays first, const Arrays& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

}  // namespace

Arrays AnyShape::vjp(const Arrays& primals, const Arrays& cotangents,
                     const std::vector<int>& argnums, const Arrays& /*outputs*/) {
  Arrays gradients;
  if (tape_) {
    gradients = vjp_of(taken_apart(*tape_, primals), primals, cotangents[0], argnums, stream());
    return lowered(std::move(gradients));
  }
  for (const int argnum : argnums) {
    const auto gradient = [recipe = recipe_, argnum, s = stream()](const Arrays& operands) {
      const Arrays at(operands.begin(), operands.end() - 1);
      return vjp_of(follow(recipe, at), at, operands.back(), {argnum}, s)[0];
    };
    gradients.push_back(node(gradient, joined(primals, cotangents), stream()));
  }
  return gradients;
}

Arrays AnyShape::jvp(const Arrays& primals, const Arrays& tangents,
                     const std::vector<int>& argnums) {
  if (tape_) {
    Arrays tangent{jvp_of(taken_apart(*tape_, primals), primals, tangents, argnums, stream())};
    return lowered(std::move(tangent));
  }
  const auto tangent = [recipe = recipe_, argnums, s = stream()](const Arrays& operands) {
    const auto first_tangent = operands.end() - std::ssize(argnums);
    const Arrays at(operands.begin(), first_tangent);
    return jvp_of(follow(recipe, at), at, Arrays(first_tangent, operands.end()), argnums, s);
  };
  return {node(tangent, joined(primals, tangents), stream())};
}

std::pair<Arrays, std::vector<int>> AnyShape::vmap(const Arrays& inputs,
                                                   const std::vector<int>& axes) {
  if (tape_) {
    auto result = vmap_of(std::bind_front(taken_apart, std::cref(*tape_)), inputs, axes, stream());
    result.first = lowered(std::move(result.first));
    return result;
  }
  if (std::ranges::max(axes) < 0) return {{node(recipe_, inputs, stream())}, {-1}};
  const auto batch = [recipe = recipe_, axes, s = stream()](const Arrays& operands) {
    const auto [results, result_axes] = vmap_of(std::bind_front(follow, recipe), operands, axes, s);
    return mx::moveaxis(results[0], result_axes[0], 0, s);
  };
  return {{node(batch, inputs, stream())}, {0}};
}

}  // namespace strided
