// The gradient of a reduced product, one panel of the product at a time.
#include <algorithm>

#include "matmul/kernel.h"
#include "runtime/device.h"

namespace strided::matmul {
namespace {

// A gradient holds a panel of float32 items and, if it is of a half type, float32 sums. Together
// they are this fraction of the product, within these bounds: a smaller panel does not outlast its
// launch.
constexpr int64_t kScratchesInProduct = 24;
constexpr int64_t kFewestScratchItems = int64_t{1} << 18;
constexpr int64_t kMostScratchItems = int64_t{1} << 25;
// Panels are tall, since the second product has groups only for rows. This is their least width.
constexpr int kPanelColumns = 128;
// A multiple of every tile's sides.
constexpr int kPanelGrain = 128;

mx::Shape with_last(mx::Shape shape, int extent) {
  shape.back() = extent;
  return shape;
}

// The batch axes over which `a` is broadcast are summed, so a panel takes one place on each.
mx::Shape panel_shape(const mx::Shape& whole, const mx::Shape& a, int sums_in_row,
                      const gpu::DeviceLimits& limits) {
  int64_t items = 1;
  for (const int extent : whole) items *= extent;
  items = std::clamp(items / kScratchesInProduct, kFewestScratchItems, kMostScratchItems);
  const auto fit = [](int extent, int64_t room, int64_t grain) {
    return static_cast<int>(std::min<int64_t>(extent, std::max(grain, room / grain * grain)));
  };
  mx::Shape panel = whole;
  const int width = std::max(a.back(), std::min(whole.back(), kPanelColumns));
  int64_t rows = 1;
  for (int axis = static_cast<int>(whole.size()) - 2; axis >= 0; --axis) {
    panel[axis] = fit(a[axis], items / (int64_t{width} + sums_in_row) / rows,
                      rows == 1 && axis + 2 == std::ssize(a) ? kPanelGrain : 1);
    rows *= panel[axis];
  }
  // In the second product, one threadgroup crosses the whole width.
  const auto widest = static_cast<int64_t>(limits.max_group_work() / kPanelGrain / kPanelGrain);
  panel.back() = fit(whole.back(), std::min(items / rows - sums_in_row, widest), kPanelGrain);
  return panel;
}

// Moves `start` to the next panel along `axes`. After the last, it is back at the first.
bool advance(mx::Shape& start, const std::vector<size_t>& axes, const mx::Shape& panel,
             const mx::Shape& whole) {
  for (const size_t axis : axes) {
    const bool fits = whole[axis] - start[axis] > panel[axis];
    start[axis] = fits ? start[axis] + panel[axis] : 0;
    if (fits) return true;
  }
  return false;
}

Product panel_at(const Product& whole, const mx::Shape& start, const mx::Shape& panel) {
  Product part = whole;
  for (size_t axis = 0; axis < start.size(); ++axis) {
    part.shape[axis] = std::min(panel[axis], whole.shape[axis] - start[axis]);
  }
  mx::Shape top = start;
  top.end()[-2] = 0;
  part.a = whole.a.from(with_last(start, 0));
  part.b = whole.b.from(top);
  for (Matrices* term : {&part.bias, &part.target, &part.scale}) *term = term->from(start);
  return part;
}

}  // namespace

// All panels go through one buffer. As nodes of the graph, MLX would keep dozens alive at once.
void store_gradient(const Product& whole, const mx::array& out, const mx::Stream& stream) {
  const bool sums_in_place = out.dtype() == mx::float32;
  const mx::Shape panel = panel_shape(whole.shape, out.shape(), sums_in_place ? 0 : whole.inner,
                                      device_for(stream).limits);
  std::vector<size_t> kept;
  std::vector<size_t> summed;
  for (size_t axis = 0; axis < panel.size(); ++axis) {
    (axis + 1 < panel.size() && out.shape()[axis] > 1 ? kept : summed).push_back(axis);
  }
  std::vector<mx::array> scratch{{panel, mx::float32, nullptr, {}}};
  if (!sums_in_place) scratch.push_back({with_last(panel, whole.inner), mx::float32, nullptr, {}});
  for (mx::array& array : scratch) gpu::allocate(array, stream);
  Matrices items = Matrices::of(scratch[0]);
  items.reused = true;

  mx::Shape start(panel.size(), 0);
  do {
    const Matrices block = Matrices::of(out).from(start);
    Matrices sums = sums_in_place ? block : Matrices::of(scratch[1]);
    sums.reused = true;
    for (bool first = true, more = true; more; first = false) {
      const Product part = panel_at(whole, start, panel);
      more = advance(start, summed, panel, whole.shape);
      store_product(part, items, stream);
      store_product({with_last(part.shape, whole.inner), part.shape.back(), items,
                     part.b.transposed(), first ? Matrices{} : sums},
                    more ? sums : block, stream);
    }
  } while (advance(start, kept, panel, whole.shape));
  for (const mx::array& array : scratch) gpu::keep_alive(array, stream);
}

}  // namespace strided::matmul
