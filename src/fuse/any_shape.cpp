#include "fuse/any_shape.h"

#include <algorithm>
#include <array>

#include "fuse/means.h"
#include "mlx/ops.h"

namespace strided {

mx::array follow(const AnyShape::Recipe& recipe, Arrays inputs) {
  const Arrays placeholders = placeholders_for(inputs);
  return resolve_as_recorded(Tape(placeholders, {recipe(placeholders)}), std::move(inputs))[0];
}

mx::array AnyShape::node(Recipe recipe, Arrays inputs, const mx::Stream& stream) {
  const mx::array example = recipe(placeholders_for(inputs));
  return {example.shape(), example.dtype(),
          std::make_shared<AnyShape>(stream, example.dtype(), std::move(recipe)),
          std::move(inputs)};
}

mx::array AnyShape::graph_for(const Arrays& inputs) {
  mx::array root = tape_ ? resolve(*tape_, inputs)[0] : follow(recipe_, inputs);
  for (Walk walk;;) {
    walk.run(std::array{&std::as_const(root)}, {.stops = refs_to(inputs)});
    if (!widen_float16_means(walk)) return mx::astype(root, dtype_, stream());
    // Inside a shapeless trace, the new nodes are shapeless too.
    root = resolve_as_recorded(Tape(inputs, {root}), inputs)[0];
  }
}

std::shared_ptr<const KernelSequence> AnyShape::kernels_for(const Arrays& inputs) {
  CacheKey key;
  for (const mx::array& input : inputs) {
    key.push_back(static_cast<int64_t>(input.ndim()));
    key.insert(key.end(), input.shape().begin(), input.shape().end());
  }
  std::unique_lock lock(mutex_);
  if (auto known = kernels_.find(key)) return known;
  lock.unlock();  // a recipe may wait for Python's lock
  const Arrays placeholders = placeholders_for(inputs);
  auto kernels = std::make_shared<const KernelSequence>(placeholders, graph_for(placeholders));
  lock.lock();
  kernels_.insert(std::move(key), kernels, 1);
  return kernels;
}

bool has_foreign_derivatives(const mx::Primitive& primitive) {
  const Meaning* const meaning = look_up(primitive);
  return meaning != nullptr && meaning->kind == NodeKind::Reduce && meaning->op != Op::Add;
}

Arrays with_regions_shown(ArrayRefs roots) {
  Arrays outputs;
  for (const mx::array* root : roots) outputs.push_back(*root);
  const Tape tape({}, outputs);
  const auto own = [](const Tape::Step& step) { return AnyShape::of(*step.primitive); };
  if (std::ranges::none_of(tape.steps(), own)) return {};
  return tape.replay({}, [&](const Tape::Step& step, Arrays args, Arrays& values) {
    if (own(step) == nullptr) return step.make_as_recorded(std::move(args), values);
    values.push_back(own(step)->kernels_for(args)->tape().replay(args)[0]);
  });
}

}  // namespace strided
