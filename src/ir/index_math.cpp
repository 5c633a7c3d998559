#include "ir/index_math.h"

#include <bit>

namespace strided {

// Equal ones are shared, so that two loads at one computed index share its steps.
int IndexMath::constant(Type type, int64_t value) {
  const auto [entry, is_new] = constants_.try_emplace({type, value});
  const uint64_t bits = item_bytes(type) == 8 ? value : static_cast<uint32_t>(value);
  if (is_new) entry->second = body_.add_constant(type, bits);
  return entry->second;
}

int IndexMath::constant(int64_t value) { return constant(Type::I32, value); }

int IndexMath::convert(int value, Type type) { return body_.convert(StepKind::Cast, value, type); }

int IndexMath::plus(int value, int64_t addend) {
  return addend == 0 ? value : body_.add_map(Op::Add, value, constant(addend));
}

int IndexMath::times(int value, int64_t factor) {
  return factor == 1 ? value : body_.add_map(Op::Multiply, value, constant(factor));
}

int IndexMath::quotient(int value, int64_t divisor) {
  if (divisor == 1) return value;
  const auto bits = static_cast<uint64_t>(divisor);
  return std::has_single_bit(bits)
             ? body_.add_map(Op::RightShift, value, constant(std::countr_zero(bits)))
             : body_.add_map(Op::FloorDivide, value, constant(divisor));
}

int IndexMath::both(int condition, int other) {
  if (condition == kAlways || other == kAlways) return std::max(condition, other);
  return body_.add_map(Op::LogicalAnd, condition, other);
}

int IndexMath::coordinate(const Place& place, int axis) {
  // From 0, so that neighbours share one load.
  Place position{.start = {0}};
  for (const Place::Move& move : place.moves)
    position.moves.push_back(move.axis == axis ? Place::Move{0, move.step} : Place::Move{});
  const int64_t start = place.start[axis];
  int value =
      position.axes() == 0
          ? constant(start)
          : plus(convert(part_.add_load({kCoordinate, Type::U32, position}), Type::I32), start);
  for (const Place::Jump& jump : place.jumps) {
    if (jump.axis == axis) value = body_.add_map(Op::Add, value, times(jump.value, jump.step));
  }
  return value;
}

int IndexMath::is_below(int value, Range range, int64_t count) {
  if (range.lowest >= 0 && range.highest < count) return kAlways;
  // A negative value is then a large one.
  return body_.add_map(Op::Less, convert(value, Type::U32), constant(Type::U32, count));
}

int IndexMath::clamped(int value, Range range, int64_t count) {
  if (range.lowest < 0) value = body_.add_map(Op::Maximum, value, constant(0));
  return range.highest < count ? value : body_.add_map(Op::Minimum, value, constant(count - 1));
}

int IndexMath::wrapped(int index, int64_t length) {
  if (item_bytes(body_.steps[index].type) < 4) index = convert(index, Type::I32);
  const Type type = body_.steps[index].type;
  if (!is_unsigned(type)) {
    index = body_.add_map(Op::Select, body_.add_map(Op::Less, index, constant(type, 0)),
                          body_.add_map(Op::Add, index, constant(type, length)), index);
  }
  if (type == Type::I32) return index;
  if (type == Type::I64) index = body_.add_map(Op::Maximum, index, constant(type, -1));
  return convert(body_.add_map(Op::Minimum, index, constant(type, length)), Type::I32);
}

AxisSet IndexMath::axes_of(int value) const {
  const std::vector<bool> needed = body_.needed_by({value}, true);
  AxisSet axes = 0;
  for (size_t i = 0; i < needed.size(); ++i) {
    const Step& step = body_.steps[i];
    if (needed[i] && step.kind == StepKind::Load) axes |= part_.loads[step.args[0]].place.axes();
  }
  return axes;
}

void IndexMath::add_jump(Place& place, int axis, int value, int64_t count) {
  if (count > 1) place.jumps.push_back({{axis, 1}, value, count, axes_of(value)});
}

void IndexMath::set_axis(Place& place, int axis, int value, int64_t count) {
  place.pin(axis);
  add_jump(place, axis, value, count);
}

}  // namespace strided
