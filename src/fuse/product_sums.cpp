#include "fuse/product_sums.h"

#include "fuse/primitive.h"
#include "fuse/run_order.h"
#include "host/stock_ops.h"
#include "host/streams.h"
#include "mlx/ops.h"

namespace strided {
namespace {

// MLX has kernels of its own for a product with so few rows or columns, and they add nothing.
constexpr int kMinSide = 16;

// Of two arrays of the result's size, either of which may be reshaped.
bool is_plain_sum(const mx::array& node) {
  const Strided* own = Strided::of(node);
  if (own == nullptr || node.inputs().size() != 2 || node.dtype() != mx::float32) return false;
  const Node& root = own->region().root();
  return root.kind == NodeKind::Map && root.op == Op::Add && root.args[0] != root.args[1] &&
         std::ranges::all_of(own->region().nodes(), [&](const Node& each) {
           const bool keeps_items = each.kind == NodeKind::Input || each.kind == NodeKind::Reshape;
           return &each == &root || (keeps_items && each.size() == root.size());
         });
}

}  // namespace

void add_within_products(ArrayRefs roots, ArrayRefs stops) {
  const RunOrder order(roots, {.stops = stops});
  for (int position = 0; position < order.size(); ++position) {
    const mx::array& node = order[position].node;
    const mx::Stream stream = node.primitive().stream();
    if (!uses_gpu(stream) || !is_plain_sum(node)) continue;
    for (int i = 0; i < 2; ++i) {
      const mx::array& product = node.inputs()[i];
      const int maker = order.maker_of(product);
      if (maker == RunOrder::kOutside || order[maker].is_kept || order[maker].users.size() > 1 ||
          stock_name(product.primitive()) != "Matmul" || product.primitive().stream() != stream ||
          product.ndim() != 2 || std::ranges::min(product.shape()) < kMinSide)
        continue;
      const mx::array addend = mx::reshape(node.inputs()[1 - i], product.shape(), stream);
      const mx::array sum =
          mx::addmm(addend, product.inputs()[0], product.inputs()[1], 1, 1, stream);
      become(node, mx::reshape(sum, node.shape(), stream));
      break;
    }
  }
}

}  // namespace strided
