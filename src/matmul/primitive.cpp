#include "matmul/primitive.h"

#include <algorithm>
#include <array>
#include <stdexcept>

#include "fuse/transforms.h"
#include "host/gpu.h"
#include "host/memory.h"
#include "matmul/gradient.h"
#include "mlx/ops.h"
#include "mlx/primitives.h"
#include "mlx/utils.h"
#include "runtime/settings.h"

namespace strided::matmul {
namespace {

// The operands are a, b, perhaps a bias and, with a weight, a target and a scale.
struct Job {
  Fold fold = Fold::None;
  Weight weight = Weight::None;
  // If either is set, the results are items @ b.T and items.T @ a. Each has the dtype and the batch
  // shape of the operand whose gradient it is.
  std::array<bool, 2> gradients{};

  bool operator==(const Job&) const = default;
  [[nodiscard]] bool is_gradient() const { return gradients[0] || gradients[1]; }
  [[nodiscard]] bool has_bias(const Arrays& inputs) const {
    return inputs.size() == (weight == Weight::None ? 3 : 5);
  }
};

Arrays make_nodes(const Job& job, const Arrays& inputs, const mx::Stream& stream);

mx::Shape product_shape(const Arrays& inputs) {
  mx::Shape shape = inputs[0].shape();
  for (const mx::array& input : inputs) {
    for (size_t axis = 0; axis + 2 < shape.size(); ++axis) {
      if (input.shape()[axis] != 1) shape[axis] = input.shape()[axis];
    }
  }
  shape.back() = inputs[1].shape(-1);
  return shape;
}

std::vector<mx::Shape> result_shapes(const Job& job, const Arrays& inputs) {
  std::vector<mx::Shape> shapes;
  if (job.gradients[0]) shapes.push_back(inputs[0].shape());
  if (job.gradients[1]) {
    mx::Shape& shape = shapes.emplace_back(inputs[1].shape());
    std::swap(shape.end()[-2], shape.back());
  }
  if (job.is_gradient()) return shapes;
  mx::Shape shape = product_shape(inputs);
  if (job.fold != Fold::None) shape.back() = weight_in(job.fold) == Weight::None ? 1 : 2;
  return {shape};
}

mx::array swapped(const mx::array& x, const mx::Stream& s) { return mx::swapaxes(x, -1, -2, s); }

mx::array summed_like(mx::array x, const mx::array& operand, const mx::Stream& s) {
  std::vector<int> axes;
  for (int axis = 0; axis < std::ssize(x.shape()); ++axis) {
    if (operand.shape(axis) == 1) axes.push_back(axis);
  }
  return mx::astype(mx::sum(x, axes, true, s), operand.dtype(), s);
}

mx::array peak_and_excess(const mx::array& x, const mx::Stream& s) {
  const mx::array peak = mx::stop_gradient(mx::max(x, -1, true, s), s);
  // A row of nothing but -inf has no gradient.
  const mx::array items = mx::where(mx::isneginf(peak, s), mx::array(0.0F), x, s);
  return mx::concatenate({peak, mx::subtract(mx::logsumexp(items, -1, true, s), peak, s)}, -1, s);
}

// The same in MLX's ops, which hold the product, for derivatives that have no kernel.
Arrays spelt_out(const Job& job, const Arrays& inputs, const mx::Stream& s) {
  const mx::array a = mx::astype(inputs[0], mx::float32, s);
  const mx::array b = mx::astype(inputs[1], mx::float32, s);
  mx::array x = mx::matmul(a, b, s);
  if (job.has_bias(inputs)) x = mx::add(x, inputs[2], s);
  if (job.weight == Weight::Exp) x = mx::exp(mx::subtract(x, inputs.end()[-2], s), s);
  if (job.weight == Weight::Equal) {  // only the kernel gives the target's very bits
    Arrays fixed;
    for (const mx::array& input : inputs) fixed.push_back(mx::stop_gradient(input, s));
    fixed.back() = mx::ones(fixed.back().shape(), s);
    x = make_nodes({Fold::None, Weight::Equal}, fixed, s)[0];
  }
  if (job.weight != Weight::None) x = mx::multiply(x, inputs.back(), s);
  if (job.fold == Fold::Sum) return {mx::sum(x, -1, true, s)};
  if (job.fold == Fold::Max || job.fold == Fold::Min) {  // MLX's own tangents have no gradient
    const mx::array fixed = mx::stop_gradient(x, s);
    const mx::array best =
        job.fold == Fold::Max ? mx::argmax(fixed, -1, true, s) : mx::argmin(fixed, -1, true, s);
    const mx::array value = mx::take_along_axis(x, mx::stop_gradient(best, s), -1, s);
    return {mx::concatenate({value, mx::zeros(value.shape(), s)}, -1, s)};  // ties have no tangent
  }
  if (job.fold == Fold::LogSumExp) return {peak_and_excess(x, s)};
  if (!job.is_gradient()) return {x};
  Arrays results;
  if (job.gradients[0])
    results.push_back(summed_like(mx::matmul(x, swapped(b, s), s), inputs[0], s));
  if (job.gradients[1])
    results.push_back(summed_like(mx::matmul(swapped(x, s), a, s), swapped(inputs[1], s), s));
  return results;
}

// `weighed` are the operands of the weight's job.
mx::array gradient_of_bias(Weight weight, Arrays weighed, const mx::Stream& s) {
  const mx::array bias = weighed[2];
  const bool by_column = bias.shape(-1) != 1 && bias.shape(-2) == 1;
  if (by_column) {
    std::swap(weighed[0], weighed[1]);
    for (mx::array& operand : weighed) operand = swapped(operand, s);
  }
  const Fold fold = by_column || bias.shape(-1) == 1 ? Fold::Sum : Fold::None;
  const mx::array weights = make_nodes({fold, weight}, weighed, s)[0];
  return summed_like(by_column ? swapped(weights, s) : weights, bias, s);
}

mx::array column_of(const mx::array& pairs, int column, const mx::Stream& s) {
  mx::Shape start(pairs.ndim(), 0);
  mx::Shape stop = pairs.shape();
  start.back() = column;
  stop.back() = column + 1;
  return mx::slice(pairs, start, stop, s);
}

// An item's gradient is its weight beside the target, times the scale. As in MLX, ties share it.
Arrays target_and_scale(Weight weight, const mx::array& result, const mx::array& cotangent,
                        const mx::Stream& s) {
  const auto fixed = [&](int column) { return mx::stop_gradient(column_of(result, column, s), s); };
  if (weight == Weight::Equal)
    return {fixed(0), mx::divide(column_of(cotangent, 0, s), fixed(1), s)};
  return {mx::where(mx::isfinite(fixed(0), s), fixed(0), mx::array(0.0F), s),
          mx::multiply(column_of(cotangent, 1, s),
                       mx::exp(mx::negative(column_of(result, 1, s), s), s), s)};
}

Arrays gradients_of_fold(Fold fold, const Arrays& operands, const mx::array& result,
                         const mx::array& cotangent, const std::vector<int>& argnums,
                         const mx::Stream& s) {
  const Weight weight = weight_in(fold);
  Arrays weighed = operands;
  for (const mx::array& term : lowered(target_and_scale(weight, result, cotangent, s)))
    weighed.push_back(term);
  Job job{.weight = weight};
  for (const int argnum : argnums) {
    if (argnum < 2) job.gradients[argnum] = true;
  }
  const Arrays of_factors = job.is_gradient() ? make_nodes(job, weighed, s) : Arrays{};
  Arrays gradients;
  for (const int argnum : argnums) {
    gradients.push_back(argnum == 0   ? of_factors.front()
                        : argnum == 1 ? swapped(of_factors.back(), s)
                                      : gradient_of_bias(weight, weighed, s));
  }
  return gradients;
}

class StridedProduct final : public mx::Primitive {
 public:
  StridedProduct(const mx::Stream& stream, const Job& job) : Primitive(stream), job_(job) {}

  [[nodiscard]] const char* name() const override { return "StridedProduct"; }
  [[nodiscard]] bool is_equivalent(const mx::Primitive& other) const override {
    return job_ == static_cast<const StridedProduct&>(other).job_;
  }
  std::vector<mx::Shape> output_shapes(const Arrays& inputs) override {
    return result_shapes(job_, inputs);
  }

  // Only the emulator's build makes this node on a CPU stream.
  void eval_cpu(const Arrays& inputs, Arrays& outputs) override { eval_gpu(inputs, outputs); }

  void eval_gpu(const Arrays& inputs, Arrays& outputs) override {
    for (mx::array& output : outputs) gpu::allocate(output, stream());
    if (outputs[0].size() == 0) return;  // under a vmap of nothing
    for (const mx::array& input : inputs) check_bounds(input, input.buffer_size());
    Product product{product_shape(inputs), inputs[0].shape(-1), Matrices::of(inputs[0]),
                    Matrices::of(inputs[1])};
    if (job_.has_bias(inputs)) product.bias = Matrices::of(inputs[2]);
    product.weight = job_.weight;
    if (job_.weight != Weight::None) {
      product.target = Matrices::of(inputs.end()[-2]);
      product.scale = Matrices::of(inputs.back());
    }
    ++counters.launches[static_cast<int>(KernelKind::Reduce)];
    Launcher launcher(stream());
    if (job_.is_gradient()) {
      store_gradients(product, job_.gradients[0] ? &outputs.front() : nullptr,
                      job_.gradients[1] ? &outputs.back() : nullptr, launcher);
    } else if (job_.fold == Fold::None) {
      launcher.store(product, Matrices::of(outputs[0]));
    } else {
      launcher.fold(product, job_.fold, outputs[0]);
    }
  }

  Arrays vjp(const Arrays& primals, const Arrays& cotangents, const std::vector<int>& argnums,
             const Arrays& outputs) override {
    const mx::Stream& s = stream();
    if (job_.weight == Weight::None)
      return gradients_of_fold(job_.fold, primals, outputs[0], cotangents[0], argnums, s);
    const Arrays results = spelt_out(job_, primals, s);
    Arrays gradients = vjp_of(results[0], primals, cotangents[0], argnums, s);
    if (results.size() == 1) return gradients;
    const Arrays more = vjp_of(results[1], primals, cotangents[1], argnums, s);
    for (size_t i = 0; i < more.size(); ++i) gradients[i] = mx::add(gradients[i], more[i], s);
    return gradients;
  }

  Arrays jvp(const Arrays& primals, const Arrays& tangents,
             const std::vector<int>& argnums) override {
    Arrays results = spelt_out(job_, primals, stream());
    for (mx::array& result : results) result = jvp_of(result, primals, tangents, argnums, stream());
    return results;
  }

  std::pair<Arrays, std::vector<int>> vmap(const Arrays& inputs,
                                           const std::vector<int>& axes) override {
    Arrays stacked;
    for (size_t i = 0; i < inputs.size(); ++i) {
      stacked.push_back(axes[i] < 0 ? mx::expand_dims(inputs[i], 0, stream())
                                    : mx::moveaxis(inputs[i], axes[i], 0, stream()));
    }
    const int count = product_shape(stacked)[0];
    for (size_t i = 0; i < job_.gradients.size(); ++i) {
      // A gradient is not summed over the new axis. If that is empty, so is each later result.
      if (!job_.gradients[i] && count != 0) continue;
      mx::Shape each = stacked[i].shape();
      each[0] = count;
      stacked[i] = mx::broadcast_to(stacked[i], each, stream());
    }
    const Arrays results = make_nodes(job_, stacked, stream());
    return {results, std::vector<int>(results.size(), 0)};
  }

 private:
  Job job_;
};

Arrays make_nodes(const Job& job, const Arrays& inputs, const mx::Stream& stream) {
  std::vector<mx::Dtype> dtypes;
  for (size_t i = 0; i < job.gradients.size(); ++i) {
    if (job.gradients[i]) dtypes.push_back(inputs[i].dtype());
  }
  const bool locates = job.fold == Fold::ArgMax || job.fold == Fold::ArgMin;
  if (dtypes.empty()) dtypes.push_back(locates ? mx::uint32 : mx::float32);
  return mx::array::make_arrays(result_shapes(job, inputs), dtypes,
                                std::make_shared<StridedProduct>(stream, job), inputs);
}

}  // namespace

mx::array product_node(const std::string& fold, const std::vector<mx::array>& operands) {
  const auto* const found = std::ranges::find(kFoldNames, fold);
  if (found == kFoldNames.end())
    throw std::invalid_argument("[product_node] a fold must be known, got '" + fold + "'.");
  return make_nodes({static_cast<Fold>(found - kFoldNames.begin())}, operands,
                    mx::default_stream(mx::default_device()))[0];
}

}  // namespace strided::matmul
