#include "fuse/open_fast_ops.h"

#include <cmath>
#include <numeric>

#include "mlx/ops.h"

namespace strided {
namespace {

class Speller {
 public:
  Speller(const FastOp& op, const mx::array& node)
      : op_(op), inputs_(node.inputs()), x_(inputs_[0]), s_(node.primitive().stream()) {}

  [[nodiscard]] Arrays results() const {
    switch (op_.kind) {
      case FastOp::RmsNorm:
      case FastOp::LayerNorm:
        return {norm()};
      case FastOp::RmsNormGradient:
      case FastOp::LayerNormGradient:
        return norm_gradients();
      case FastOp::CrossEntropy:
        return {loss()};
      case FastOp::CrossEntropyGradient:
        return {loss_gradient()};
      case FastOp::Rope:
        break;
    }
    return {rope()};
  }

 private:
  [[nodiscard]] mx::array wide(const mx::array& array) const {
    return mx::astype(array, mx::float32, s_);
  }
  [[nodiscard]] mx::array times(const mx::array& a, const mx::array& b) const {
    return mx::multiply(a, b, s_);
  }
  [[nodiscard]] mx::array row_mean(const mx::array& array) const {
    return times(mx::sum(array, -1, true, s_), mx::array(1 / static_cast<float>(x_.shape(-1))));
  }
  [[nodiscard]] bool centres() const {
    return op_.kind == FastOp::LayerNorm || op_.kind == FastOp::LayerNormGradient;
  }

  struct Normalized {
    mx::array items;
    mx::array factor;
  };
  [[nodiscard]] Normalized normalized() const {
    const mx::array mean = row_mean(wide(x_));
    const mx::array gaps = centres() ? mx::subtract(wide(x_), mean, s_) : wide(x_);
    const mx::array variance = row_mean(mx::square(gaps, s_));
    const mx::array factor = mx::rsqrt(mx::add(variance, mx::array(op_.eps), s_), s_);
    // Spelt another way, or a trace would merge the two, and keep them in place of the mean.
    const mx::array centred = centres() ? mx::add(wide(x_), mx::negative(mean, s_), s_) : wide(x_);
    return {times(centred, factor), factor};
  }

  // Where there is no weight or no bias, MLX passes a scalar that changes nothing.
  [[nodiscard]] mx::array weighted(const mx::array& array) const {
    return inputs_[1].ndim() == 0 ? array : times(array, wide(inputs_[1]));
  }

  // As in MLX, the weight and the bias come after the rounding.
  [[nodiscard]] mx::array norm() const {
    mx::array result = mx::astype(normalized().items, x_.dtype(), s_);
    if (inputs_[1].ndim() != 0) result = times(result, inputs_[1]);
    return centres() && inputs_[2].ndim() != 0 ? mx::add(result, inputs_[2], s_) : result;
  }

  [[nodiscard]] Arrays norm_gradients() const {
    const mx::array& cotangent = inputs_.back();
    const auto [items, factor] = normalized();
    const mx::array pull = weighted(wide(cotangent));
    mx::array across = mx::subtract(pull, times(items, row_mean(times(pull, items))), s_);
    if (centres()) across = mx::subtract(across, row_mean(pull), s_);
    std::vector<int> rows(x_.ndim() - 1);
    std::iota(rows.begin(), rows.end(), 0);
    const auto total_for = [&](const mx::array& parameter, const mx::array& terms) {
      return parameter.ndim() == 0 ? mx::zeros({}, mx::float32, s_)
                                   : mx::sum(terms, rows, false, s_);
    };
    Arrays gradients{times(across, factor),
                     total_for(inputs_[1], times(wide(cotangent), normalized().items))};
    if (centres()) gradients.push_back(total_for(inputs_[2], wide(cotangent)));
    return gradients;
  }

  [[nodiscard]] mx::array for_rows(const mx::array& array) const {
    return mx::expand_dims(array, -1, s_);
  }
  [[nodiscard]] mx::array targets() const { return for_rows(mx::stop_gradient(inputs_[1], s_)); }
  [[nodiscard]] mx::array picked() const {
    return mx::take_along_axis(wide(x_), targets(), -1, s_);
  }

  // Added to a large peak, the logarithm would be lost.
  [[nodiscard]] mx::array loss() const {
    const mx::array peak = mx::stop_gradient(mx::max(wide(x_), -1, true, s_), s_);
    const mx::array total = mx::sum(mx::exp(mx::subtract(wide(x_), peak, s_), s_), -1, true, s_);
    return mx::squeeze(mx::add(mx::log(total, s_), mx::subtract(peak, picked(), s_), s_), -1, s_);
  }

  // A negative one counts from the end.
  [[nodiscard]] mx::array target_columns() const {
    const mx::array given = mx::astype(targets(), mx::int32, s_);
    return mx::where(mx::less(given, mx::array(0), s_), mx::add(given, mx::array(x_.shape(-1)), s_),
                     given, s_);
  }

  [[nodiscard]] mx::array loss_gradient() const {
    const mx::array gaps = mx::subtract(wide(x_), picked(), s_);
    const mx::array chances = mx::exp(mx::subtract(gaps, for_rows(wide(inputs_[2])), s_), s_);
    const mx::array is_target = mx::equal(mx::arange(x_.shape(-1), s_), target_columns(), s_);
    return times(mx::subtract(chances, wide(is_target), s_), for_rows(wide(inputs_[3])));
  }

  // For each position and each pair, with a leading axis for each of x's.
  [[nodiscard]] mx::array angles() const {
    const int half = op_.dims / 2;
    mx::Shape for_examples(x_.ndim(), 1);
    for_examples[0] = static_cast<int>(inputs_[1].size());
    const mx::array counts = mx::add(for_rows(mx::arange(x_.shape(-2), s_)),
                                     mx::reshape(inputs_[1], for_examples, s_), s_);
    const mx::array rate(-std::log(op_.base) / static_cast<float>(half));
    const mx::array frequencies = inputs_.size() == 3
                                      ? mx::reciprocal(wide(inputs_[2]), s_)
                                      : mx::exp(times(wide(mx::arange(half, s_)), rate), s_);
    return times(times(wide(counts), mx::array(op_.forward ? op_.scale : -op_.scale)), frequencies);
  }

  [[nodiscard]] mx::array along(const mx::array& array, int axis, int start, int stop,
                                int step = 1) const {
    mx::Shape starts(array.ndim(), 0);
    mx::Shape stops = array.shape();
    mx::Shape steps(array.ndim(), 1);
    starts.end()[axis] = start;
    stops.end()[axis] = stop;
    steps.end()[axis] = step;
    return mx::slice(array, starts, stops, steps, s_);
  }

  [[nodiscard]] mx::array rope() const {
    const mx::array turns = angles();
    const mx::array cosines = mx::cos(turns, s_);
    const mx::array sines = mx::sin(turns, s_);
    const mx::array x = wide(along(x_, -1, 0, op_.dims));
    mx::array turned = x;
    if (op_.traditional) {
      const mx::array even = along(x, -1, 0, op_.dims, 2);
      const mx::array odd = along(x, -1, 1, op_.dims, 2);
      turned = mx::stack({mx::subtract(times(even, cosines), times(odd, sines), s_),
                          mx::add(times(even, sines), times(odd, cosines), s_)},
                         -1, s_);
    } else {  // with no pieces, so that a norm before it and a write after it can share its loop
      const mx::array halves = mx::unflatten(x, -1, {2, op_.dims / 2}, s_);
      const mx::array signs = for_rows(mx::arange(-1, 2, 2, mx::float32, s_));
      turned = mx::add(
          times(halves, mx::expand_dims(cosines, -2, s_)),
          times(along(halves, -2, 1, -3, -1), times(mx::expand_dims(sines, -2, s_), signs)), s_);
    }
    turned = mx::flatten(turned, -2, -1, s_);
    if (op_.dims == x_.shape(-1)) return turned;
    return mx::concatenate({turned, wide(along(x_, -1, op_.dims, x_.shape(-1)))}, -1, s_);
  }

  const FastOp& op_;
  const Arrays& inputs_;
  const mx::array& x_;
  mx::Stream s_;
};

}  // namespace

Arrays spelt_out(const FastOp& op, const mx::array& node) { return Speller(op, node).results(); }

}  // namespace strided
