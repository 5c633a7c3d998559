// Indices as values: the I32 steps that turn coordinates and users' indices into jumps.
#pragma once

#include <map>

#include "ir/program.h"

namespace strided {

// Methods take and return step numbers.
class IndexMath {
 public:
  // In place of a condition that needs no step.
  static constexpr int kAlways = -1;

  explicit IndexMath(Part& part) : part_(part), body_(part.body) {}

  int constant(int64_t value);
  int plus(int value, int64_t addend);
  int times(int value, int64_t factor);
  int quotient(int value, int64_t divisor);  // rounded down
  int both(int condition, int other);
  int equals(int value, int other) { return body_.add_map(Op::Equal, value, other); }

  // Along one axis of the array that the place is in.
  int coordinate(const Place& place, int axis);

  // The value lies in `range`. These two leave out the ends that it cannot pass.
  int is_below(int value, Range range, int64_t count);  // and not negative
  int clamped(int value, Range range, int64_t count);

  // A user's index, of any integer type, into an axis of `length` items. A negative one counts from
  // the end. One that is still outside stays outside.
  int wrapped(int index, int64_t length);

  // The place gains `value`, which is in [0, count), along the axis.
  void add_jump(Place& place, int axis, int value, int64_t count);
  // The same in place of all that it had there.
  void set_axis(Place& place, int axis, int value, int64_t count);

 private:
  int constant(Type type, int64_t value);
  int convert(int value, Type type);
  [[nodiscard]] AxisSet axes_of(int value) const;

  Part& part_;
  Body& body_;
  std::map<std::pair<Type, int64_t>, int> constants_;
};

}  // namespace strided
