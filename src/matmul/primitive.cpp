#include "matmul/primitive.h"

#include <algorithm>
#include <array>
#include <stdexcept>

#include "fuse/transforms.h"
#include "host/gpu.h"
#include "host/memory.h"
#include "matmul/kernel.h"
#include "mlx/ops.h"
#include "mlx/primitives.h"
#include "mlx/utils.h"
#include "runtime/settings.h"

namespace strided::matmul {
namespace {

struct Job {
  Fold fold;
  Weight weight;
  bool is_gradient;

  bool operator==(const Job&) const = default;
  [[nodiscard]] bool has_bias(const Arrays& inputs) const {
    return inputs.size() == (weight == Weight::None ? 3 : 5);
  }
};

mx::array make_node(const Job& job, const Arrays& inputs, const mx::Stream& stream);

mx::Shape product_shape(const Arrays& inputs) {
  mx::Shape shape = inputs[0].shape();
  for (const mx::array& input : inputs) {
    for (size_t axis = 0; axis + 2 < shape.size(); ++axis) {
      shape[axis] = std::max(shape[axis], input.shape()[axis]);
    }
  }
  shape.back() = inputs[1].shape(-1);
  return shape;
}

mx::Shape result_shape(const Job& job, const Arrays& inputs) {
  if (job.is_gradient) return inputs[0].shape();
  mx::Shape shape = product_shape(inputs);
  if (job.fold != Fold::None) shape.back() = job.fold == Fold::LogSumExp ? 2 : 1;
  return shape;
}

mx::array peak_and_excess(const mx::array& x, const mx::Stream& s) {
  const mx::array peak = mx::stop_gradient(mx::max(x, -1, true, s), s);
  // A row of nothing but -inf has no gradient.
  const mx::array items = mx::where(mx::isneginf(peak, s), mx::array(0.0F), x, s);
  return mx::concatenate({peak, mx::subtract(mx::logsumexp(items, -1, true, s), peak, s)}, -1, s);
}

// The same in MLX's ops, which hold the product, for derivatives that have no kernel.
mx::array spelt_out(const Job& job, const Arrays& inputs, const mx::Stream& s) {
  const mx::array b = mx::astype(inputs[1], mx::float32, s);
  mx::array x = mx::matmul(mx::astype(inputs[0], mx::float32, s), b, s);
  if (job.has_bias(inputs)) x = mx::add(x, inputs[2], s);
  if (job.weight == Weight::Exp) x = mx::exp(mx::subtract(x, inputs.end()[-2], s), s);
  if (job.weight == Weight::Equal) {  // only the kernel gives the target's very bits
    Arrays fixed;
    for (const mx::array& input : inputs) fixed.push_back(mx::stop_gradient(input, s));
    fixed.back() = mx::ones(fixed.back().shape(), s);
    x = make_node({Fold::None, Weight::Equal, false}, fixed, s);
  }
  if (job.weight != Weight::None) x = mx::multiply(x, inputs.back(), s);
  if (job.fold == Fold::Sum) return mx::sum(x, -1, true, s);
  if (job.fold == Fold::Max) return mx::max(x, -1, true, s);
  if (job.fold == Fold::Min) return mx::min(x, -1, true, s);
  if (job.fold == Fold::LogSumExp) return peak_and_excess(x, s);
  if (!job.is_gradient) return x;
  x = mx::matmul(x, mx::swapaxes(b, -1, -2, s), s);
  for (int axis = 0; axis < std::ssize(x.shape()); ++axis) {
    if (inputs[0].shape(axis) == 1) x = mx::sum(x, axis, true, s);
  }
  return mx::astype(x, inputs[0].dtype(), s);
}

class StridedProduct final : public mx::Primitive {
 public:
  StridedProduct(const mx::Stream& stream, const Job& job) : Primitive(stream), job_(job) {}

  [[nodiscard]] const char* name() const override { return "StridedProduct"; }
  [[nodiscard]] bool is_equivalent(const mx::Primitive& other) const override {
    return job_ == static_cast<const StridedProduct&>(other).job_;
  }
  std::vector<mx::Shape> output_shapes(const Arrays& inputs) override {
    return {result_shape(job_, inputs)};
  }

  // Only the emulator's build makes this node on a CPU stream.
  void eval_cpu(const Arrays& inputs, Arrays& outputs) override { eval_gpu(inputs, outputs); }

  void eval_gpu(const Arrays& inputs, Arrays& outputs) override {
    for (const mx::array& input : inputs) check_bounds(input, input.buffer_size());
    Product product{product_shape(inputs), inputs[0].shape(-1), Matrices::of(inputs[0]),
                    Matrices::of(inputs[1])};
    if (job_.has_bias(inputs)) product.bias = Matrices::of(inputs[2]);
    product.weight = job_.weight;
    if (job_.weight != Weight::None) {
      product.target = Matrices::of(inputs.end()[-2]);
      product.scale = Matrices::of(inputs.back());
    }
    mx::array& out = outputs[0];
    gpu::allocate(out, stream());
    ++counters.launches[static_cast<int>(KernelKind::Reduce)];
    if (job_.is_gradient) {
      store_gradient(product, out, stream());
    } else if (job_.fold == Fold::None) {
      store_product(product, Matrices::of(out), stream());
    } else {
      fold_product(product, job_.fold, out, stream());
    }
  }

  Arrays vjp(const Arrays& primals, const Arrays& cotangents, const std::vector<int>& argnums,
             const Arrays& /*outputs*/) override {
    return vjp_of(spelt_out(job_, primals, stream()), primals, cotangents[0], argnums, stream());
  }

  Arrays jvp(const Arrays& primals, const Arrays& tangents,
             const std::vector<int>& argnums) override {
    return {jvp_of(spelt_out(job_, primals, stream()), primals, tangents, argnums, stream())};
  }

  std::pair<Arrays, std::vector<int>> vmap(const Arrays& inputs,
                                           const std::vector<int>& axes) override {
    Arrays stacked;
    for (size_t i = 0; i < inputs.size(); ++i) {
      stacked.push_back(axes[i] < 0 ? mx::expand_dims(inputs[i], 0, stream())
                                    : mx::moveaxis(inputs[i], axes[i], 0, stream()));
    }
    mx::Shape each = stacked[0].shape();  // a gradient is not summed over the new axis
    each[0] = product_shape(stacked)[0];
    stacked[0] = mx::broadcast_to(stacked[0], each, stream());
    return {{make_node(job_, stacked, stream())}, {0}};
  }

 private:
  Job job_;
};

mx::array make_node(const Job& job, const Arrays& inputs, const mx::Stream& stream) {
  const bool locates = job.fold == Fold::ArgMax || job.fold == Fold::ArgMin;
  const mx::Dtype folded = locates ? mx::uint32 : mx::float32;
  return {result_shape(job, inputs), job.is_gradient ? inputs[0].dtype() : folded,
          std::make_shared<StridedProduct>(stream, job), inputs};
}

template <typename Enum>
Enum named(const auto& names, const std::string& name) {
  const auto found = std::find(names.begin(), names.end(), name);
  if (found == names.end()) {
    throw std::invalid_argument("[product_node] a name must be known, got '" + name + "'.");
  }
  return static_cast<Enum>(found - names.begin());
}

}  // namespace

mx::array product_node(const std::string& result, const std::string& weight,
                       const std::vector<mx::array>& operands) {
  const bool is_gradient = result == "gradient";
  const Job job{is_gradient ? Fold::None : named<Fold>(kFoldNames, result),
                named<Weight>(kWeightNames, weight), is_gradient};
  return make_node(job, operands, mx::default_stream(mx::default_device()));
}

}  // namespace strided::matmul
