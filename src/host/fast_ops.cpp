#include "host/fast_ops.h"

#include <algorithm>
#include <array>
#include <stdexcept>

#include "host/meaning.h"
#include "mlx/fast_primitives.h"

namespace strided {
namespace {

// In the order of FastOp::Kind.
constexpr auto kNames =
    std::to_array<std::string_view>({"RMSNorm", "RMSNormVJP", "LayerNorm", "LayerNormVJP",
                                     "CrossEntropy", "CrossEntropyVJP", "RoPE"});

std::optional<FastOp::Kind> kind_named(std::string_view name) {
  const auto number = std::ranges::find(kNames, name) - kNames.begin();
  if (number == std::ssize(kNames)) return std::nullopt;
  return static_cast<FastOp::Kind>(number);
}

class StandIn final : public mx::Primitive {
 public:
  StandIn(const mx::Stream& stream, const FastOp& op) : Primitive(stream), op(op) {}

  static Arrays make(const FastOp& op, const Arrays& inputs, const mx::Stream& stream) {
    const bool has_several =
        op.kind == FastOp::RmsNormGradient || op.kind == FastOp::LayerNormGradient;
    std::vector<mx::Shape> shapes;
    std::vector<mx::Dtype> dtypes;
    for (const mx::array& input : std::span(inputs).first(has_several ? inputs.size() - 1 : 1)) {
      const bool is_loss = op.kind == FastOp::CrossEntropy;
      shapes.push_back(is_loss ? inputs.at(1).shape() : input.shape());
      dtypes.push_back(is_loss ? mx::float32 : input.dtype());
    }
    return mx::array::make_arrays(shapes, dtypes, std::make_shared<StandIn>(stream, op), inputs);
  }

  [[nodiscard]] const char* name() const override { return kNames[op.kind].data(); }
  void eval_cpu(const Arrays& inputs, Arrays& outputs) override { eval_gpu(inputs, outputs); }
  void eval_gpu(const Arrays& /*inputs*/, Arrays& /*outputs*/) override {
    throw std::runtime_error("[mlx_strided] a stand-in must be opened, got " + std::string(name()) +
                             ".");
  }

  Arrays vjp(const Arrays& primals, const Arrays& cotangents, const std::vector<int>& argnums,
             const Arrays& outputs) override {
    FastOp gradient = op;
    Arrays inputs = primals;
    if (op.kind == FastOp::Rope) {
      gradient.forward = !op.forward;
      inputs[0] = cotangents[0];
    } else {
      gradient.kind = static_cast<FastOp::Kind>(op.kind + 1);
      if (op.kind == FastOp::CrossEntropy) inputs.push_back(outputs[0]);
      inputs.push_back(cotangents[0]);
    }
    const Arrays all = make(gradient, inputs, stream());
    Arrays wanted;
    for (const int argnum : argnums) wanted.push_back(all.at(argnum));
    return wanted;
  }

  FastOp op;
};

std::optional<FastOp> read(const mx::array& node) {
  const mx::Primitive& primitive = node.primitive();
  if (typeid(primitive) == typeid(StandIn)) return as<StandIn>(node).op;
  const std::optional<FastOp::Kind> kind = kind_named(stock_name(primitive));
  if (!kind) return std::nullopt;
  FastOp op{*kind};
  if (kind == FastOp::RmsNorm) op.eps = as<mx::fast::RMSNorm>(node).state().second;
  if (kind == FastOp::RmsNormGradient) op.eps = as<mx::fast::RMSNormVJP>(node).state().second;
  if (kind == FastOp::LayerNorm) op.eps = as<mx::fast::LayerNorm>(node).state().second;
  if (kind == FastOp::LayerNormGradient) op.eps = as<mx::fast::LayerNormVJP>(node).state().second;
  if (kind == FastOp::Rope) {
    std::tie(std::ignore, op.dims, op.traditional, op.base, op.scale, op.forward) =
        as<mx::fast::RoPE>(node).state();
  }
  return op;
}

bool has_signature(const mx::array& node, const FastOp& op) {
  const Arrays& inputs = node.inputs();
  const mx::array& x = inputs.at(0);
  if (!is_known(x.dtype()) || !mx::issubdtype(x.dtype(), mx::floating) ||
      x.dtype() == mx::float64 || x.ndim() == 0 || x.size() == 0)
    return false;
  const auto is_integer = [](const mx::array& array) {
    return mx::issubdtype(array.dtype(), mx::integer);
  };
  const auto is_for_columns = [&](const mx::array& array) {
    return array.ndim() == 0 || array.shape() == mx::Shape{x.shape(-1)};
  };
  const auto is_for_rows = [&](const mx::array& array) {
    return std::ranges::equal(shape_of(array), shape_of(x).first(x.ndim() - 1));
  };
  const size_t results = node.siblings().size() + 1;
  const auto others = std::span(inputs).subspan(1);
  switch (op.kind) {
    case FastOp::RmsNorm:
    case FastOp::LayerNorm:
      return results == 1 && others.size() == (op.kind == FastOp::RmsNorm ? 1 : 2) &&
             std::ranges::all_of(others, is_for_columns);
    case FastOp::RmsNormGradient:
    case FastOp::LayerNormGradient:
      return results == (op.kind == FastOp::RmsNormGradient ? 2 : 3) && others.size() == results &&
             std::ranges::all_of(others.first(results - 1), is_for_columns) &&
             others.back().shape() == x.shape();
    case FastOp::CrossEntropy:
    case FastOp::CrossEntropyGradient:
      return results == 1 && others.size() == (op.kind == FastOp::CrossEntropy ? 1 : 3) &&
             is_integer(others[0]) && std::ranges::all_of(others, is_for_rows);
    case FastOp::Rope:
      break;
  }
  return results == 1 && x.ndim() >= 3 && (others.size() == 1 || others.size() == 2) &&
         is_integer(others[0]);
}

}  // namespace

std::optional<FastOp> fast_op_of(const mx::array& node) {
  const std::optional<FastOp> op = read(node);
  return op && has_signature(node, *op) ? op : std::nullopt;
}

mx::array stand_in_for_fast_op(std::string_view name, FastOp op, Arrays inputs) {
  op.kind = kind_named(name).value();
  return StandIn::make(op, inputs, mx::default_stream(mx::default_device()))[0];
}

}  // namespace strided
