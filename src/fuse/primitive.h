// A node that stands for a whole region.
#pragma once

#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include "host/nodes.h"
#include "mlx/primitives.h"
#include "runtime/executable.h"

namespace strided {

// Null if the primitive is another.
template <typename Own>
Own* own_primitive(mx::Primitive& primitive) {
  return &typeid(primitive) == &typeid(Own) ? static_cast<Own*>(&primitive) : nullptr;
}

// Why an input was not taken into the region. The first six are Obstacle::Reason's.
enum class Boundary : uint8_t {
  Reshape,
  Reduction,
  Pieces,
  Costly,
  Update,
  TooLarge,
  Evaluated,
  Argument,
  Shared,  // with another node of the graph
  Result,
  Held,  // by something outside the graph
  Unsupported,
  OtherStream,
};

class Strided final : public mx::Primitive {
 public:
  Strided(const mx::Stream& stream, std::shared_ptr<const Executable> executable,
          std::vector<Boundary> boundaries)
      : Primitive(stream), executable_(std::move(executable)), boundaries_(std::move(boundaries)) {}

  // Null if the array's primitive is another.
  static const Strided* of(const mx::array& array) {
    return own_primitive<Strided>(array.primitive());
  }

  // A result for each op. The operands share their shape and dtype.
  static std::shared_ptr<Strided> of_ops(std::span<const Op> ops, const Arrays& args,
                                         const mx::Stream& stream);
  // A node for an op that MLX does not have.
  static mx::array single_op(Op op, const Arrays& args, const mx::Stream& stream);

  // The same on a GPU's stream, but it then submits all that the stream has encoded.
  [[nodiscard]] std::shared_ptr<Strided> submitting();

  [[nodiscard]] const Executable& executable() const { return *executable_; }
  [[nodiscard]] const Region& region() const { return executable_->region; }
  [[nodiscard]] const std::vector<Boundary>& boundaries() const { return boundaries_; }

  [[nodiscard]] const char* name() const override { return "Strided"; }
  [[nodiscard]] bool is_equivalent(const mx::Primitive& other) const override;
  std::vector<mx::Shape> output_shapes(const Arrays& inputs) override;

  void eval_cpu(const Arrays& inputs, Arrays& outputs) override { eval_gpu(inputs, outputs); }
  void eval_gpu(const Arrays& inputs, Arrays& outputs) override;

  // In transforms.cpp.
  Arrays vjp(const Arrays& primals, const Arrays& cotangents, const std::vector<int>& argnums,
             const Arrays& outputs) override;
  Arrays jvp(const Arrays& primals, const Arrays& tangents,
             const std::vector<int>& argnums) override;
  std::pair<Arrays, std::vector<int>> vmap(const Arrays& inputs,
                                           const std::vector<int>& axes) override;

 private:
  std::shared_ptr<const Executable> executable_;
  std::vector<Boundary> boundaries_;
  bool submits_ = false;
};

}  // namespace strided
