// A node of a shapeless trace, which is made again and lowered for its inputs' shapes.
#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <utility>
#include <vector>

#include "fuse/kernel_sequence.h"
#include "fuse/lru_cache.h"
#include "fuse/primitive.h"
#include "fuse/resolve.h"
#include "fuse/walk.h"

namespace strided {

class AnyShape final : public Resolvable {
 public:
  // Builds stock nodes over placeholders. It may read their shapes, and any thread may call it.
  using Recipe = std::function<mx::array(const Arrays&)>;

  // Our kernels must be able to run what the recipe builds, and its derivatives.
  AnyShape(const mx::Stream& stream, mx::Dtype dtype, Recipe recipe)
      : Resolvable(stream), dtype_(dtype), recipe_(std::move(recipe)) {}
  // Each step must have a rule for its shape. `nodes` counts those of nested tapes too.
  AnyShape(const mx::Stream& stream, mx::Dtype dtype, Tape tape, int nodes)
      : Resolvable(stream), dtype_(dtype), tape_(std::move(tape)), nodes_(nodes) {}

  // Null if the primitive is another.
  static AnyShape* of(mx::Primitive& primitive) { return own_primitive<AnyShape>(primitive); }

  static mx::array node(Recipe recipe, Arrays inputs, const mx::Stream& stream);

  mx::array graph_for(const Arrays& inputs) override;
  std::shared_ptr<const KernelSequence> kernels_for(const Arrays& inputs);
  [[nodiscard]] int nodes() const { return nodes_; }

  [[nodiscard]] const char* name() const override { return "StridedAnyShape"; }
  std::vector<mx::Shape> output_shapes(const Arrays& inputs) override {
    return {kernels_for(inputs)->shape()};
  }

  void eval_cpu(const Arrays& inputs, Arrays& outputs) override { eval_gpu(inputs, outputs); }
  void eval_gpu(const Arrays& inputs, Arrays& outputs) override {
    kernels_for(inputs)->run(inputs, outputs[0], stream());
  }

  // In any_shape_transforms.cpp.
  Arrays vjp(const Arrays& primals, const Arrays& cotangents, const std::vector<int>& argnums,
             const Arrays& outputs) override;
  Arrays jvp(const Arrays& primals, const Arrays& tangents,
             const std::vector<int>& argnums) override;
  std::pair<Arrays, std::vector<int>> vmap(const Arrays& inputs,
                                           const std::vector<int>& axes) override;

 private:
  static constexpr size_t kMaxShapes = 16;

  mx::Dtype dtype_;
  Recipe recipe_;
  std::optional<Tape> tape_;  // in place of a recipe
  int nodes_ = 1;
  std::mutex mutex_;
  LruCache<KernelSequence> kernels_{kMaxShapes};
};

// The recipe's result over `inputs`, as resolved stock nodes.
mx::array follow(const AnyShape::Recipe& recipe, Arrays inputs);

// Whether MLX's derivatives of this primitive have nodes that no recipe may: a scan, or a gather.
bool has_foreign_derivatives(const mx::Primitive& primitive);

// A copy of a pending graph with the regions that each AnyShape will run in its place. Empty if
// the graph has none.
Arrays with_regions_shown(ArrayRefs roots);

}  // namespace strided
