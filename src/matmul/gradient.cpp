#include "matmul/gradient.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>
#include <utility>

#include "ir/program.h"
#include "runtime/device.h"

namespace strided::matmul {
namespace {

// The panel, the shares and the float32 sums of half types are together this fraction of the
// product, within these bounds: a smaller panel does not outlast its launch.
constexpr int64_t kScratchesInProduct = 12;
constexpr int64_t kFewestScratchItems = int64_t{1} << 18;
constexpr int64_t kMostScratchItems = int64_t{1} << 26;
// A small block of a gradient has too few tiles to fill the device, so it is made by shares. They
// take at most this fraction of the scratch, and this many items for each threadgroup that keeps
// the device busy (benchmarks/matmul_reduce.py, H200).
constexpr int64_t kScratchOverShares = 4;
constexpr int64_t kItemsForBusyGroup = 2048;
constexpr int kShortestShare = 128;
// So that the device works while the host encodes the rest.
constexpr int64_t kPanelsSubmittedTogether = 2;
// A multiple of every tile's sides.
constexpr int kPanelGrain = 128;

int64_t items_in(const mx::Shape& shape) {
  return std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies());
}

mx::Shape with_last(mx::Shape shape, int extent) {
  shape.back() = extent;
  return shape;
}

mx::Shape last_two_swapped(mx::Shape shape) {
  std::swap(shape.end()[-2], shape.back());
  return shape;
}

// The extent of equal parts that fit in `room`, if one grain does.
int part_of(int extent, int64_t room, int64_t grain) {
  const int64_t parts = ceil_div(extent, std::max(grain, room / grain * grain));
  return static_cast<int>(
      std::min<int64_t>(extent, ceil_div(ceil_div(extent, parts), grain) * grain));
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

struct Panel {
  Product part;
  Matrices items;  // of the part, once they are stored
  mx::Shape start;
  mx::Shape whole;

  [[nodiscard]] Panel transposed() const {
    return {part.transposed(), items.transposed(), last_two_swapped(start),
            last_two_swapped(whole)};
  }
  [[nodiscard]] Matrices block_of(const Matrices& by_row) const {
    return by_row.from(with_last(start, 0));
  }

  // A block's first panel finds no sums, and its last writes the gradient in their place.
  [[nodiscard]] std::pair<Product, Matrices> added_to(const Matrices& gradient,
                                                      Matrices sums) const {
    bool is_first = true;
    bool is_last = true;
    for (size_t axis = 0; axis < start.size(); ++axis) {
      if (axis + 1 < start.size() && gradient.stride_bytes[axis] != 0) continue;
      is_first = is_first && start[axis] == 0;
      is_last = is_last && start[axis] + part.shape[axis] == whole[axis];
    }
    sums.reused = true;
    return {{with_last(part.shape, part.inner), part.shape.back(), items, part.b.transposed(),
             is_first ? Matrices{} : sums},
            is_last ? block_of(gradient) : sums};
  }
};

bool is_half(const Matrices& gradient) {
  return gradient.array != nullptr && gradient.array->dtype() != mx::float32;
}

// One way through the product. It finishes each block of `of_a` before it starts the next, so only
// `of_b`, which need not be given, may need float32 sums for all of itself.
class Pass {
 public:
  Pass(Product whole, Matrices of_a, Matrices of_b, const gpu::DeviceLimits& limits)
      : whole_(std::move(whole)), of_a_(std::move(of_a)), of_b_(std::move(of_b)), limits_(limits) {
    whole_.merge_batch_into_rows(of_a_, of_b_);
    whole_ = whole_.transposed();
    whole_.merge_batch_into_rows(of_b_, of_a_);
    whole_ = whole_.transposed();

    const int64_t budget = std::clamp(items_in(whole_.shape) / kScratchesInProduct,
                                      kFewestScratchItems, kMostScratchItems);
    const int64_t room = std::max<int64_t>(0, budget - sums_of_b());
    share_items_ = std::min(room / kScratchOverShares, limits.busy_groups * kItemsForBusyGroup);
    shape_panel(room);
    const int64_t fewest_lines =
        std::min(items_in(with_last(panel_, 1)), items_in(with_last(last_two_swapped(panel_), 1)));
    if (2 * fewest_lines * whole_.inner <= share_items_) {
      shape_panel(room - share_items_);
    } else {
      share_items_ = 0;
    }
  }

  [[nodiscard]] int64_t panel_count() const {
    int64_t count = 1;
    for (size_t axis = 0; axis < panel_.size(); ++axis)
      count *= ceil_div(whole_.shape[axis], panel_[axis]);
    return count;
  }
  [[nodiscard]] int64_t scratch_items() const {
    return items_in(panel_) + share_items_ + sums_of_a() + sums_of_b();
  }

  void run(const mx::array& scratch, Launcher& launcher) const {
    int64_t used = 0;
    const auto take = [&](const mx::Shape& shape) {
      return Matrices::dense(scratch, std::exchange(used, used + items_in(shape)), shape);
    };
    // By columns, each store of a SIMD group fills whole sectors.
    const Matrices items = take(last_two_swapped(panel_)).transposed();
    const Matrices sums_a = is_half(of_a_) ? take(with_last(panel_, whole_.inner)) : Matrices{};
    const Matrices sums_b = is_half(of_b_) ? take(shape_of_b()) : of_b_;

    const size_t rows_axis = panel_.size() - 2;
    std::vector<size_t> axes{rows_axis + 1};  // those that `of_a` sums come first
    for (size_t axis = 0; axis <= rows_axis; ++axis)
      axes.insert(of_a_.stride_bytes[axis] == 0 ? axes.begin() : axes.end(), axis);

    mx::Shape start(panel_.size(), 0);
    int64_t done = 0;
    do {
      if (done++ % kPanelsSubmittedTogether == 0) submit(launcher.stream());
      const Panel panel{panel_at(whole_, start, panel_), items, start, whole_.shape};
      launcher.store(panel.part, items);
      const auto add = [&](const Panel& terms, const Matrices& gradient, const Matrices& sums) {
        const auto [product, out] = terms.added_to(gradient, sums);
        const int64_t shares = std::min<int64_t>(share_items_ / items_in(product.shape),
                                                 product.inner / kShortestShare);
        launcher.store_by_shares(product, out, static_cast<int>(std::max<int64_t>(shares, 1)),
                                 scratch, used);
      };
      add(panel, of_a_, is_half(of_a_) ? sums_a : panel.block_of(of_a_));
      if (of_b_.array == nullptr) continue;
      const Panel transposed = panel.transposed();
      add(transposed, of_b_, transposed.block_of(sums_b));
    } while (advance(start, axes, panel_, whole_.shape));
  }

 private:
  [[nodiscard]] mx::Shape shape_of_b() const {
    mx::Shape shape = with_last(last_two_swapped(whole_.shape), whole_.inner);
    for (size_t axis = 0; axis + 2 < shape.size(); ++axis) {
      if (of_b_.stride_bytes[axis] == 0) shape[axis] = 1;
    }
    return shape;
  }
  [[nodiscard]] int64_t sums_of_a() const {
    return is_half(of_a_) ? items_in(with_last(panel_, whole_.inner)) : 0;
  }
  [[nodiscard]] int64_t sums_of_b() const { return is_half(of_b_) ? items_in(shape_of_b()) : 0; }

  // Near a square, which reads and writes the sums least often. It takes one place on each batch
  // axis that a gradient sums.
  void shape_panel(int64_t room) {
    const mx::Shape& whole = whole_.shape;
    // In a second product, one threadgroup may cross a whole side.
    const auto longest = static_cast<int64_t>(limits_.max_group_work() / kPanelGrain / kPanelGrain);
    const int64_t sums_in_row = is_half(of_a_) ? whole_.inner : 0;
    const auto side = static_cast<int64_t>(std::sqrt(static_cast<double>(room)));
    const int64_t width = part_of(whole.back(), std::min(side, longest), kPanelGrain);
    const int64_t most_rows = room / (width + sums_in_row);
    panel_ = whole;
    int64_t rows = panel_.end()[-2] =
        part_of(whole_.rows(), std::min(most_rows, longest), kPanelGrain);
    for (size_t axis = whole.size() - 2; axis-- > 0;) {
      const bool is_summed = of_a_.stride_bytes[axis] == 0 ||
                             (of_b_.array != nullptr && of_b_.stride_bytes[axis] == 0);
      rows *= panel_[axis] = is_summed ? 1 : part_of(whole[axis], most_rows / rows, 1);
    }
    panel_.back() =
        part_of(whole.back(), std::min(room / rows - sums_in_row, longest), kPanelGrain);
  }

  Product whole_;
  Matrices of_a_;
  Matrices of_b_;
  gpu::DeviceLimits limits_;
  mx::Shape panel_;
  int64_t share_items_ = 0;
};

// One pass for both gradients makes the product once. Its panels are smaller, though, where each
// gradient sums a batch axis of its own, or where the smaller one's sums take the room.
std::vector<Pass> passes_for(const Product& whole, const mx::array* of_a, const mx::array* of_b,
                             const gpu::DeviceLimits& limits) {
  std::vector<Pass> apart;
  if (of_a != nullptr) apart.emplace_back(whole, Matrices::of(*of_a), Matrices{}, limits);
  if (of_b != nullptr)
    apart.emplace_back(whole.transposed(), Matrices::of(*of_b), Matrices{}, limits);
  if (apart.size() == 1) return apart;
  const Pass both =
      of_a->size() >= of_b->size()
          ? Pass(whole, Matrices::of(*of_a), Matrices::of(*of_b), limits)
          : Pass(whole.transposed(), Matrices::of(*of_b), Matrices::of(*of_a), limits);
  if (both.panel_count() > apart[0].panel_count() + apart[1].panel_count()) return apart;
  return {both};
}

}  // namespace

// All panels go through one buffer. As nodes of the graph, MLX would keep dozens alive at once.
void store_gradients(const Product& whole, const mx::array* of_a, const mx::array* of_b,
                     Launcher& launcher) {
  const std::vector<Pass> passes = passes_for(whole, of_a, of_b, launcher.limits());
  int64_t items = 0;
  for (const Pass& pass : passes) items = std::max(items, pass.scratch_items());
  mx::array scratch({static_cast<int>(ceil_div(items, kPanelGrain)), kPanelGrain}, mx::float32,
                    nullptr, {});
  gpu::allocate(scratch, launcher.stream());
  for (const Pass& pass : passes) pass.run(scratch, launcher);
  gpu::keep_alive(scratch, launcher.stream());
}

}  // namespace strided::matmul
