#include "fuse/divmod.h"

#include <array>
#include <memory>
#include <utility>
#include <vector>

#include "fuse/primitive.h"
#include "mlx/primitives.h"

namespace strided {
namespace {

class StridedDivMod final : public mx::Primitive {
 public:
  using Values = std::vector<mx::array>;

  explicit StridedDivMod(std::shared_ptr<mx::Primitive> stock)
      : Primitive(stock->stream()), stock_(std::move(stock)) {}

  [[nodiscard]] const char* name() const override { return "StridedDivMod"; }
  [[nodiscard]] bool is_equivalent(const mx::Primitive& /*other*/) const override { return true; }
  std::vector<mx::Shape> output_shapes(const Values& inputs) override {
    return stock_->output_shapes(inputs);
  }

  void eval_cpu(const Values& inputs, Values& outputs) override { eval_gpu(inputs, outputs); }

  void eval_gpu(const Values& inputs, Values& outputs) override {
    constexpr std::array kOps{Op::FloorDivide, Op::Remainder};
    for (size_t i = 0; i < kOps.size(); ++i) {
      // It holds the inputs, so the first kernel cannot write over what the second reads.
      const mx::array node = Strided::single_op(kOps[i], inputs, stream());
      Strided::of(node)->executable().run(inputs, {&outputs[i], 1}, stream());
    }
  }

  Values vjp(const Values& primals, const Values& cotangents, const std::vector<int>& argnums,
             const Values& outputs) override {
    return stock_->vjp(primals, cotangents, argnums, outputs);
  }

  Values jvp(const Values& primals, const Values& tangents,
             const std::vector<int>& argnums) override {
    return stock_->jvp(primals, tangents, argnums);
  }

  std::pair<Values, std::vector<int>> vmap(const Values& inputs,
                                           const std::vector<int>& axes) override {
    auto result = stock_->vmap(inputs, axes);
    guard_divmod(result.first[0]);
    return result;
  }

 private:
  std::shared_ptr<mx::Primitive> stock_;
};

}  // namespace

void guard_divmod(const mx::array& array) {
  const std::shared_ptr<mx::Primitive> own = std::make_shared<StridedDivMod>(array.primitive_ptr());
  for (const mx::array& output : array.outputs()) output.primitive_ptr() = own;
}

}  // namespace strided
