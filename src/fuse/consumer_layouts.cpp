#include "fuse/consumer_layouts.h"

#include <algorithm>

#include "fuse/forecast.h"
#include "fuse/run_order.h"
#include "host/streams.h"
#include "mlx/backend/cuda/cuda.h"
#include "mlx/ops.h"

namespace strided {
namespace {

enum class Copy : uint8_t { None, RowMajor, MatricesTransposed };

Copy copy_of_matrices(const mx::array& operand, const Dims& strides, const mx::Stream& stream) {
  const int64_t down = strides.end()[-2];
  const int64_t across = strides.back();
  const bool takes_gaps = stream.device == mx::Device::gpu && !mx::cu::is_available();
  if ((across == 1 && (takes_gaps || down == operand.shape(-1))) ||
      (down == 1 && (takes_gaps || across == operand.shape(-2))) ||
      is_row_major(shape_of(operand), strides))
    return Copy::None;
  return down == 1 ? Copy::MatricesTransposed : Copy::RowMajor;
}

Copy copy_for(const mx::array& node, size_t input, const Dims& strides) {
  const std::string_view name = stock_name(node.primitive());
  const mx::array& operand = node.inputs()[input];
  if ((name == "Matmul" || name == "AddMM") && input < 2)
    return copy_of_matrices(operand, strides, node.primitive().stream());
  if (name == "ScaledDotProductAttention" && input < 3)
    return strides.back() == 1 ? Copy::None : Copy::RowMajor;
  const bool wants_rows =
      name == "Convolution" || (name == "QuantizedMatmul" && input == 0) ||
      (name == "FFT" && std::get<0>(as<mx::FFT>(node).state()) == std::vector{operand.ndim() - 1});
  return wants_rows && !is_row_major(shape_of(operand), strides) ? Copy::RowMajor : Copy::None;
}

}  // namespace

bool request_consumer_layouts(ArrayRefs roots, ArrayRefs stops, const CostRule& cost) {
  const auto strides_of = forecast_strides(roots);
  RunOrder order(roots, {.stops = stops});
  bool any = false;
  for (int position = 0; position < order.size(); ++position) {
    mx::array& node = order[position].node;
    const mx::Stream s = node.primitive().stream();
    for (size_t i = 0; node.siblings().empty() && i < node.inputs().size(); ++i) {
      mx::array& operand = node.inputs()[i];
      if (!is_known(operand.dtype()) ||
          !cost.is_large({.on_gpu = uses_gpu(s), .bytes = operand.nbytes()}))
        continue;
      const Dims strides = strides_of(operand);
      const Copy copy = copy_for(node, i, strides);
      // MLX frees its own copy sooner than it would ours, and that of a broadcast is the larger.
      if (copy == Copy::None ||
          std::ranges::count(strides, 0) > std::ranges::count(operand.shape(), 1))
        continue;
      const auto turned = [&](const mx::array& array) {
        return copy == Copy::MatricesTransposed ? mx::swapaxes(array, -1, -2, s) : array;
      };
      operand = turned(mx::contiguous(turned(operand), false, s));
      any = true;
    }
  }
  return any;
}

}  // namespace strided
