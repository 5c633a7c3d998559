#include "fuse/means.h"

#include <cmath>
#include <optional>
#include <unordered_map>
#include <utility>

#include "fuse/split_nodes.h"
#include "host/internals.h"
#include "host/stock_ops.h"
#include "host/tracing.h"
#include "mlx/ops.h"

namespace strided {
namespace {

// Of 1/n. It admits every n up to 2^17.
constexpr double kMaxFactorError = 0x1p-8;

bool is(const mx::array& array, NodeKind kind, Op op) {
  const std::optional<Meaning> meaning = is_pending(array) ? meaning_of(array) : std::nullopt;
  return meaning && meaning->kind == kind && meaning->op == op;
}

// Those that keepdims, broadcasting and vmap put between two nodes.
bool is_rearrangement(const mx::array& array) {
  return is(array, NodeKind::Squeeze, {}) || is(array, NodeKind::Reshape, {}) ||
         is(array, NodeKind::Broadcast, {}) || is(array, NodeKind::Transpose, {});
}

const mx::array& below_views(const mx::array& top) {
  const mx::array* array = &top;
  while (is_rearrangement(*array)) array = array->inputs().data();
  return *array;
}

const mx::array& operand(const mx::array& array, int i) { return below_views(array.inputs()[i]); }

// The views of `top`, of another array.
mx::array viewed_like(const mx::array& top, mx::array array) {
  std::vector<const mx::array*> views;
  for (const mx::array* view = &top; is_rearrangement(*view); view = view->inputs().data())
    views.push_back(view);
  for (auto view = views.rbegin(); view != views.rend(); ++view)
    array = remake(**view, {array}, (*view)->primitive().stream());
  return array;
}

double in_float16(double value) {
  return static_cast<float>(mx::float16_t(static_cast<float>(value)));
}

std::optional<double> constant(const mx::array& array) {
  if (is_pending(array) && stock_name(array.primitive()) == "NumberOfElements") {  // shapeless
    const auto [axes, inverted, dtype] = as<mx::NumberOfElements>(array).state();
    double count = 1;
    for (const int axis : axes) count *= array.inputs()[0].shape(axis);
    return in_float16(inverted ? 1 / count : count);
  }
  if (array.size() != 1 || array.has_primitive() || array.status() != mx::array::available)
    return std::nullopt;
  return static_cast<float>(*array.data<mx::float16_t>());
}

// A sum of `count` items, over `divisor`.
struct Average {
  const mx::array* sum;
  double count;
  double divisor;
  bool is_certain;
};

// As mx::var spells it: maximum(count - ddof, 0).
std::optional<double> reduced_count(const mx::array& array, double count) {
  if (!is(array, NodeKind::Map, Op::Maximum) || constant(operand(array, 1)) != 0)
    return std::nullopt;
  const mx::array& difference = operand(array, 0);
  if (!is(difference, NodeKind::Map, Op::Subtract) ||
      constant(operand(difference, 0)) != in_float16(count))
    return std::nullopt;
  const std::optional<double> ddof = constant(operand(difference, 1));
  return ddof ? std::optional(std::max(count - *ddof, 0.0)) : std::nullopt;
}

std::optional<Average> as_average(const mx::array& array) {
  const bool divides = is(array, NodeKind::Map, Op::Divide);
  if (!divides && !is(array, NodeKind::Map, Op::Multiply)) return std::nullopt;
  const mx::array& sum = operand(array, 0);
  if (!is(sum, NodeKind::Reduce, Op::Add) || sum.inputs()[0].size() == 0) return std::nullopt;
  const double count =
      static_cast<double>(sum.inputs()[0].size()) / static_cast<double>(sum.size());
  if (divides) {
    const std::optional<double> divisor = reduced_count(operand(array, 1), count);
    return divisor ? std::optional(Average{&sum, count, *divisor, true}) : std::nullopt;
  }
  const double factor = in_float16(1 / count);
  if (constant(operand(array, 1)) != factor) return std::nullopt;
  return Average{&sum, count, count, std::abs(factor * count - 1) <= kMaxFactorError};
}

// The x - mean(x) whose squares are summed, if the average is a variance.
const mx::array* deviations_of(const Average& average) {
  const mx::array& squares = average.sum->inputs()[0];
  if (!is(squares, NodeKind::Map, Op::Square)) return nullptr;
  const mx::array& deviations = squares.inputs()[0];
  if (!is(deviations, NodeKind::Map, Op::Subtract)) return nullptr;
  const std::optional<Average> centre = as_average(operand(deviations, 1));
  const bool centres = centre && centre->count == average.count &&
                       operand(*centre->sum, 0).id() == operand(deviations, 0).id();
  return centres ? &deviations : nullptr;
}

class Widener {
 public:
  // In float32. A variance shares it with the mean that it is taken about.
  mx::array widened(const mx::array& array) {
    if (const auto found = known_.find(array.id()); found != known_.end()) return found->second;
    const Average average = as_average(array).value();
    const mx::Stream s = average.sum->primitive().stream();
    // Each use has its own cast, so that no float32 copy is stored for two regions.
    const auto wide = [&](const mx::array& x) { return mx::astype(x, mx::float32, s); };
    mx::array terms = wide(average.sum->inputs()[0]);
    if (const mx::array* deviations = deviations_of(average)) {
      const mx::array centre =
          viewed_like(deviations->inputs()[1], widened(operand(*deviations, 1)));
      terms = mx::square(mx::subtract(wide(deviations->inputs()[0]), centre, s), s);
    }
    const mx::array divisor(static_cast<float>(average.divisor));
    const mx::array result = mx::divide(remake(*average.sum, {terms}, s), divisor, s);
    return known_.emplace(array.id(), viewed_like(array.inputs()[0], result)).first->second;
  }

 private:
  std::unordered_map<std::uintptr_t, mx::array> known_;
};

bool is_variance(const mx::array& array) {
  const std::optional<Average> average = as_average(array);
  return average && deviations_of(*average) != nullptr;
}

// As the gradient of a variance with ddof does, if float16 cannot hold its count.
bool divides_by_lost_count(const mx::array& array) {
  return array.dtype() == mx::float16 && is(array, NodeKind::Map, Op::Divide) &&
         reduced_count(operand(array, 1), INFINITY) && !is_variance(array);
}

bool reads_a_sum(const mx::array& array) {
  return std::ranges::any_of(array.inputs(), [](const mx::array& input) {
    return input.dtype() == mx::float16 && is(below_views(input), NodeKind::Reduce, Op::Add);
  });
}

}  // namespace

bool widen_float16_means(Walk& walk) {
  if (!walk.has_float16_sum) return false;
  Arrays compiled;
  std::vector<std::pair<mx::array, mx::array>> rewrites;
  IdMap uncertain;
  Widener widener;
  // That gradient is 0 about a right mean. About MLX's own it is what MLX gives, often NaN.
  const bool has_lost_count = std::ranges::any_of(
      walk.order, [&](int vertex) { return divides_by_lost_count(*walk.vertices[vertex].array); });
  // Inputs first, so that a chain of variances needs no recursion.
  for (auto vertex = walk.order.rbegin(); vertex != walk.order.rend(); ++vertex) {
    const mx::array& array = *walk.vertices[*vertex].array;
    if (as_compiled(array.primitive()) != nullptr && reads_a_sum(array)) compiled.push_back(array);
    if (array.dtype() != mx::float16) continue;
    const bool is_deviation = is(array, NodeKind::Map, Op::Sqrt) && is_variance(array.inputs()[0]);
    const mx::array& node = is_deviation ? array.inputs()[0] : array;
    const std::optional<Average> average = as_average(node);
    if (!average) continue;
    const bool is_being_derived = may_be_on_a_tape(array) && use_count(*average->sum) > 1;
    const bool is_mean =
        average->is_certain && !(has_lost_count && std::isinf(in_float16(average->count)));
    if (!is_being_derived && (is_mean || is_variance(node))) {
      const mx::array wide = widener.widened(node);
      rewrites.emplace_back(array,
                            is_deviation ? mx::sqrt(wide, array.primitive().stream()) : wide);
    } else {
      uncertain.insert(array.id(), 0);
      uncertain.insert(average->sum->id(), 0);
    }
  }
  bool spelt_out = false;
  for (const mx::array& array : compiled) {
    if (as_compiled(array.primitive()) != nullptr && spell_out_compiled(array)) spelt_out = true;
  }
  if (spelt_out) return true;  // a variance may only now be whole
  for (const auto& [array, wide] : rewrites)
    become(array, mx::astype(wide, mx::float16, array.primitive().stream()));
  if (!rewrites.empty()) return true;
  for (Walk::Vertex& vertex : walk.vertices) {
    if (uncertain.find(vertex.id) != IdMap::kAbsent) vertex.summary.form = Summary::Opaque;
  }
  return false;
}

}  // namespace strided
