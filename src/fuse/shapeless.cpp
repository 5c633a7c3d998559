#include "fuse/shapeless.h"

#include <memory>
#include <utility>
#include <vector>

#include "host/faults.h"
#include "mlx/ops.h"
#include "mlx/primitives.h"

namespace strided {
namespace {

Arrays guarded(Arrays results) {
  guard_reductions(refs_to(results));
  return results;
}

// It is still a Reduce, by the same name, so that mx.export_function can save it.
class AnyLengthReduce final : public mx::Reduce {
 public:
  explicit AnyLengthReduce(mx::Reduce& stock)
      : Reduce(stock.stream(), stock.state().first, stock.state().second) {}

  void eval_cpu(const Arrays& inputs, mx::array& out) override {
    if (inputs[0].size() == 0 && out.size() != 0)
      return Reduce::eval_cpu({with_dense_strides(inputs[0])}, out);
    if (inputs[0].shape() != out.shape()) return Reduce::eval_cpu(inputs, out);
    convert(inputs, out, &UnaryPrimitive::eval_cpu);
  }

  void eval_gpu(const Arrays& inputs, mx::array& out) override {
    if (inputs[0].shape() != out.shape()) return Reduce::eval_gpu(inputs, out);
    convert(inputs, out, &UnaryPrimitive::eval_gpu);
  }

  Arrays vjp(const Arrays& primals, const Arrays& cotangents, const std::vector<int>& argnums,
             const Arrays& outputs) override {
    return guarded(Reduce::vjp(primals, cotangents, argnums, outputs));
  }

  Arrays jvp(const Arrays& primals, const Arrays& tangents,
             const std::vector<int>& argnums) override {
    return guarded(Reduce::jvp(primals, tangents, argnums));
  }

  std::pair<Arrays, std::vector<int>> vmap(const Arrays& inputs,
                                           const std::vector<int>& axes) override {
    auto [results, result_axes] = Reduce::vmap(inputs, axes);
    return {guarded(std::move(results)), std::move(result_axes)};
  }

 private:
  void convert(const Arrays& inputs, mx::array& out,
               void (UnaryPrimitive::*eval)(const Arrays&, mx::array&)) {
    if (inputs[0].dtype() == out.dtype()) return out.copy_shared_buffer(inputs[0]);
    // MLX does not export the class. The node is gone before it runs, so the input can be donated.
    const auto cast = mx::astype(inputs[0], out.dtype(), stream()).primitive_ptr();
    (static_cast<UnaryPrimitive&>(*cast).*eval)(inputs, out);
  }
};

}  // namespace

void guard_reductions(ArrayRefs roots) {
  Walk walk;
  walk.run(roots, {.fresh_only = true});
  for (const int vertex : walk.order) {
    std::shared_ptr<mx::Primitive>& primitive = walk.vertices[vertex].array->primitive_ptr();
    if (auto* stock = dynamic_cast<mx::Reduce*>(primitive.get()))
      primitive = std::make_shared<AnyLengthReduce>(*stock);
  }
}

mx::array extremum_like(const mx::array& sum, bool is_maximum) {
  auto& stock = dynamic_cast<mx::Reduce&>(sum.primitive());
  const auto kind = is_maximum ? mx::Reduce::Max : mx::Reduce::Min;
  return {sum.shape(), sum.inputs()[0].dtype(),
          std::make_shared<mx::Reduce>(stock.stream(), kind, stock.state().second), sum.inputs()};
}

}  // namespace strided
