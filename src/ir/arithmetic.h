// What MLX's dtypes and composite ops mean, written as the plain steps that back ends run.
#pragma once

#include <array>
#include <span>

#include "ir/complex.h"
#include "ir/region.h"

namespace strided {

// These leave an integer as it is.
constexpr bool rounds(Op op) { return op == Op::Ceil || op == Op::Floor || op == Op::Round; }

// Whether Arithmetic::map computes what MLX means by the op, on operands of this dtype.
constexpr bool is_defined(Op op, Dtype dtype) {
  const bool is_bool = dtype.meaning == Dtype::Bool;
  if (dtype.meaning == Dtype::Complex) return has_complex_form(op);
  if (op == Op::LogicalNot || op == Op::LogicalAnd || op == Op::LogicalOr) return is_bool;
  // MLX makes no such node, and the result would not be 0 or 1.
  if (is_bool && (op == Op::Negative || op == Op::BitwiseInvert || op == Op::LeftShift))
    return false;
  return rounds(op) || info(op).has(is_integer(dtype.type) ? kIntegers : kFloats);
}

// Methods take and return step numbers. A node has one value, whoever reads it, so a half-type
// value is held as its own bits or as an F32 that they could hold. A loaded bool may be any byte
// until it is used. A complex value that is computed has a number below -1, for its two steps.
class Arithmetic {
 public:
  explicit Arithmetic(Body& body) : body_(body) { zeros_.fill(-1); }

  int rounded(int value, Dtype dtype);  // in the type that it is stored as
  int cast(int value, Dtype from, Dtype to);
  // `operand_dtype` is that of the last operand.
  int map(Op op, std::span<const int> values, Dtype operand_dtype);

  int imaginary_part(int value) { return parts(value)[1]; }
  int conjugate(int value);

  // `a` where the U8 `condition` holds and else `b`, bit for bit.
  int choose(int condition, int a, int b, Dtype dtype);
  // For `sum`, which rounds once.
  int or_zero(int condition, int value, Dtype dtype);
  int sum(std::span<const int> values, Dtype dtype);

  // A row of one item has no reduced axes, and folding it does nothing.
  void set_row_length(int64_t length) { folds_ = length > 1; }
  int reduce(Op op, int value, Dtype from, Dtype to);
  int reduce_nothing(Op op, Dtype dtype);
  int arg_reduce(Op op, int value, int position, Dtype dtype);
  int scan(Op op, bool is_reversed, bool is_exclusive, int value, Dtype from, Dtype to);
  int softmax(int value, int row_value, Dtype dtype);
  int log_sum_exp(int row_value, Dtype dtype);

  // Whether computing a value again costs more than reading it would.
  [[nodiscard]] bool costly(int value) const;

 private:
  [[nodiscard]] Type type_of(int value) const { return body_.steps[value].type; }
  int usable(int value, Dtype dtype);
  int convert(int value, Type type);
  int apply(Op op, int a, int b = 0, int c = 0) { return body_.add_map(op, a, b, c); }
  int fold(Op op, int value);
  int zero(Type type);
  int is_nonzero(int value);
  int identity(Op op, Type type) { return body_.add_constant(type, identity_bits(op, type)); }
  [[nodiscard]] bool is_below_its_peak(int value) const;
  int is_extreme(int value, int extreme);

  Pair parts(int value);
  int complex(Pair pair) { return kFirstPair - find_or_add(pairs_, pair); }
  int complex_reduce(Op op, int value);
  // The extreme of a row's complex values, and whether the item is it.
  std::pair<Pair, int> complex_extreme(Op op, int value);

  static constexpr int kFirstPair = -2;

  Body& body_;
  std::vector<Pair> pairs_;
  std::array<int, kTypeCount> zeros_{};
  bool folds_ = true;
};

}  // namespace strided
