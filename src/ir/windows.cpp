// Windows, and their gradient as gathers.
#include "ir/part_builder.h"
#include "ir/scatter_forms.h"

namespace strided {
namespace {

// One of the windows' items that may be the item in hand.
struct Term {
  Place place;
  int condition = IndexMath::kAlways;
  int rest = 0;  // of the digit in hand: what its shorter strides must make up
  Range range{};
};

constexpr int64_t floor_div(int64_t a, int64_t b) { return a / b - (a % b < 0 ? 1 : 0); }

std::vector<Term> with_axis(const std::vector<Term>& terms, const OverlapAdd::Axis& axis,
                            Body& body, IndexMath& math) {
  std::vector<Term> more;
  for (const Term& term : terms) {
    const int last = math.quotient(term.rest, axis.stride);
    const int rest = body.add_map(Op::Subtract, term.rest, math.times(last, axis.stride));
    for (int64_t back = 0; back < axis.candidates; ++back) {
      Term& next = more.emplace_back(term);
      const int coordinate = math.plus(last, -back);
      const Range range{floor_div(term.range.lowest, axis.stride) - back,
                        floor_div(term.range.highest, axis.stride) - back};
      next.condition = math.both(term.condition, math.is_below(coordinate, range, axis.extent));
      math.add_jump(next.place, axis.number, math.clamped(coordinate, range, axis.extent),
                    axis.extent);
      next.rest = math.plus(rest, back * axis.stride);
      next.range = {back * axis.stride, (back + 1) * axis.stride - 1};
    }
  }
  return more;
}

}  // namespace

PartBuilder::Value PartBuilder::window(int number, const Place& place) {
  const Node& node = nodes_[number];
  const Node& operand = nodes_[node.args[0]];
  const auto is_known = [&](const KnownWindow& known) {
    return known.place == place && std::ranges::equal(known.windows->params, node.params) &&
           nodes_[known.windows->args[0]].size() == operand.size();
  };
  const auto known = std::ranges::find_if(known_windows_, is_known);
  const auto inner = known != known_windows_.end()
                         ? navigator.unwindow(known->item, {1}, 0, operand.shape)
                         : navigator.unwindow(place, {node.params.begin(), node.params.end() - 1},
                                              node.params.back(), operand.shape);
  return inner ? value_at(node.args[0], *inner) : stop(Obstacle::Reshape, number);
}

PartBuilder::Value PartBuilder::overlap_add(int number, const Place& place) {
  const Node& node = nodes_[number];
  const OverlapAdd form = *as_overlap_add(nodes_, number);
  const std::optional<Place> digits = navigator.unreshape(place, node.shape, form.lengths);
  if (!digits) return stop(Obstacle::Reshape, number);

  std::vector<Term> terms{
      {{Dims(form.windows->shape.size()), std::vector<Place::Move>(place.moves.size())}}};
  for (int i = 0; i < std::ssize(form.digits); ++i) {
    const auto& [offset, axes] = form.digits[i];
    if (axes.size() == 1 && axes[0].stride == 1 && axes[0].extent == form.lengths[i]) {
      for (Term& term : terms) Navigator::copy_axis(*digits, i, term.place, axes[0].number);
      continue;
    }
    const Range range = navigator.range_of(*digits, i);
    for (Term& term : terms) {
      term.rest = indices_.plus(indices_.coordinate(*digits, i), -offset);
      term.range = {range.lowest - offset, range.highest - offset};
    }
    for (const OverlapAdd::Axis& axis : axes) terms = with_axis(terms, axis, part.body, indices_);
    for (Term& term : terms)
      term.condition = indices_.both(term.condition, indices_.is_below(term.rest, term.range, 1));
  }

  const int updates = node.args.back();
  const Value base = value_at(node.args[0], place);
  if (!base) return base;
  std::vector<int> addends{*base};
  for (const Term& term : terms) {
    known_windows_.push_back({form.windows, term.place, place});
    const auto at = navigator.unreshape(term.place, form.windows->shape, nodes_[updates].shape);
    const Value update = at ? value_at(updates, *at) : stop(Obstacle::Reshape, number);
    if (!update && obstacle.reason == Obstacle::TooLarge && nodes_[updates].kind != NodeKind::Input)
      return stop(Obstacle::Costly, updates);
    if (!update) return update;
    addends.push_back(term.condition == IndexMath::kAlways
                          ? *update
                          : arithmetic_.or_zero(term.condition, *update, node.dtype));
  }
  return arithmetic_.sum(addends, node.dtype);
}

}  // namespace strided
