#include "fuse/reciprocals.h"

#include <bit>
#include <cmath>

#include "host/memory.h"
#include "host/stock_ops.h"
#include "mlx/ops.h"

namespace strided {
namespace {

// Nothing unless the host has the one value that the array repeats.
std::optional<float> literal_of(const mx::array* array) {
  while (is_pending(*array) && stock_name(array->primitive()) == "Broadcast")
    array = array->inputs().data();
  if (array->status() == mx::array::unscheduled || array->size() != 1) return std::nullopt;
  const auto bits = bits_on_host(*array, array->offset(), static_cast<int>(array->itemsize()));
  if (!bits) return std::nullopt;
  if (array->dtype() == mx::float32) return std::bit_cast<float>(static_cast<uint32_t>(*bits));
  if (array->dtype() == mx::bfloat16)
    return std::bit_cast<float>(static_cast<uint32_t>(*bits << 16));
  if (array->dtype() == mx::float16)
    return std::bit_cast<mx::float16_t>(static_cast<uint16_t>(*bits));
  return std::nullopt;
}

}  // namespace

void multiply_by_exact_reciprocals(const Walk& walk) {
  std::vector<std::pair<mx::array, float>> quotients;
  for (const int number : walk.order) {
    const Walk::Vertex& vertex = walk.vertices[number];
    const auto [kind, op] = vertex.summary.meaning;
    if (vertex.summary.form != Summary::Stock || kind != NodeKind::Map || op != Op::Divide)
      continue;
    const std::optional<float> divisor = literal_of(&vertex.array->inputs()[1]);
    // Both it and its reciprocal must be normal numbers.
    const int most = vertex.array->dtype() == mx::float16 ? 13 : 125;
    int exponent = 0;
    if (divisor && std::abs(std::frexp(*divisor, &exponent)) == 0.5F && std::abs(exponent) <= most)
      quotients.emplace_back(*vertex.array, 1 / *divisor);
  }
  for (const auto& [node, factor] : quotients)
    become(node, mx::multiply(node.inputs()[0], mx::array(factor, node.dtype()),
                              node.primitive().stream()));
}

}  // namespace strided
