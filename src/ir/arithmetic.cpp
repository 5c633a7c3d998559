#include "ir/arithmetic.h"

namespace strided {
namespace {

// As many cheap steps as a memory-bound kernel hides behind its loads.
constexpr int kMaxRecomputedSteps = 4;

Type computing_type(Dtype dtype) { return is_half(dtype.type) ? Type::F32 : dtype.type; }

}  // namespace

int Arithmetic::convert(int value, Type type) {
  if (type_of(value) == type) return value;
  const Step& step = body_.steps[value];
  if (is_half(type) && step.kind == StepKind::Cast && type_of(step.args[0]) == type) {
    return step.args[0];
  }
  if ((is_half(type) || is_half(step.type)) && type != Type::F32) value = convert(value, Type::F32);
  return body_.add({StepKind::Cast, type, {}, {value}});
}

int Arithmetic::fold(Op op, int value) {
  return folds_ ? body_.add({StepKind::Reduce, type_of(value), op, {value}}) : value;
}

int Arithmetic::zero(Type type) {
  int& step = zeros_[static_cast<int>(type)];
  if (step < 0) step = body_.add_constant(type, 0);
  return step;
}

int Arithmetic::is_nonzero(int value) { return apply(Op::NotEqual, value, zero(type_of(value))); }

int Arithmetic::usable(int value, Dtype dtype) {
  if (dtype.meaning == Dtype::Bool && body_.steps[value].kind == StepKind::Load) {
    return is_nonzero(value);
  }
  return convert(value, computing_type(dtype));
}

int Arithmetic::rounded(int value, Dtype dtype) { return convert(value, dtype.type); }

int Arithmetic::cast(int value, Dtype from, Dtype to) {
  value = usable(value, from);
  if (to.meaning == Dtype::Bool) return from.meaning == Dtype::Bool ? value : is_nonzero(value);
  const bool is_exact = item_bytes(from.type) == 1;  // a half type holds every byte
  return convert(value, is_exact ? computing_type(to) : to.type);
}

int Arithmetic::map(Op op, std::span<const int> values, Dtype operand_dtype) {
  std::array<int, 3> args{};
  for (size_t i = 0; i < values.size(); ++i) {
    const bool condition = op == Op::Select && i == 0;
    args[i] = condition ? values[i] : usable(values[i], operand_dtype);
  }
  if (rounds(op) && is_integer(operand_dtype.type)) return args[0];
  if (op == Op::FloorDivide && is_half(operand_dtype.type)) {  // MLX rounds the quotient first
    const int quotient = rounded(apply(Op::Divide, args[0], args[1]), operand_dtype);
    return apply(Op::Floor, usable(quotient, operand_dtype));
  }
  const int result = apply(op, args[0], args[1], args[2]);
  if (info(op).has(kExact) || info(op).has(kCompares)) return result;
  const bool leaves_zero_and_one = op == Op::Add || op == Op::Subtract;
  if (operand_dtype.meaning == Dtype::Bool && leaves_zero_and_one) return is_nonzero(result);
  return rounded(result, operand_dtype);
}

int Arithmetic::choose(int condition, int a, int b, Dtype dtype) {
  if (!is_half(type_of(a)) || !is_half(type_of(b)))
    return apply(Op::Select, condition, usable(a, dtype), usable(b, dtype));
  const auto as = [&](Type type, int value) {
    const Step& step = body_.steps[value];
    const bool undoes = step.kind == StepKind::Bitcast && type_of(step.args[0]) == type;
    return undoes ? step.args[0] : body_.add({StepKind::Bitcast, type, {}, {value}});
  };
  return as(dtype.type, apply(Op::Select, condition, as(Type::U16, a), as(Type::U16, b)));
}

int Arithmetic::or_zero(int condition, int value, Dtype dtype) {
  value = usable(value, dtype);
  return apply(Op::Select, condition, value, zero(type_of(value)));
}

int Arithmetic::sum(std::span<const int> values, Dtype dtype) {
  int total = usable(values[0], dtype);
  for (const int value : values.subspan(1)) total = apply(Op::Add, total, usable(value, dtype));
  return rounded(total, dtype);
}

int Arithmetic::reduce(Op op, int value, Dtype from, Dtype to) {
  const int total = fold(op, from == to ? usable(value, from) : cast(value, from, to));
  return info(op).has(kExact) ? total : rounded(total, to);
}

int Arithmetic::reduce_nothing(Op op, Dtype dtype) {
  const Type type = computing_type(dtype);
  const uint64_t bits = identity_bits(op, type);
  return body_.add_constant(type, dtype.meaning == Dtype::Bool ? bits & 1 : bits);
}

int Arithmetic::arg_reduce(Op op, int value, int position, Dtype dtype) {
  value = usable(value, dtype);
  int found = apply(Op::Equal, value, fold(op, value));
  if (!is_integer(type_of(value)))
    found = apply(Op::LogicalOr, found, apply(Op::NotEqual, value, value));
  const int nowhere = body_.add_constant(Type::U32, identity_bits(Op::Minimum, Type::U32));
  return fold(Op::Minimum, apply(Op::Select, found, position, nowhere));
}

int Arithmetic::softmax(int value, int row_value, Dtype dtype) {
  const int peak = fold(Op::Maximum, usable(row_value, dtype));
  const auto weight = [&](int x) {
    return apply(Op::Exp, apply(Op::Subtract, usable(x, dtype), peak));
  };
  const int total = fold(Op::Add, weight(row_value));
  // The total lies between 1 and the row's length, so its reciprocal is a normal number.
  const int one = body_.add_constant(type_of(total), identity_bits(Op::Multiply, type_of(total)));
  return rounded(apply(Op::Multiply, weight(value), apply(Op::Divide, one, total)), dtype);
}

int Arithmetic::log_sum_exp(int row_value, Dtype dtype) {
  const int value = usable(row_value, dtype);
  const int peak = fold(Op::Maximum, value);
  const int total = fold(Op::Add, apply(Op::Exp, apply(Op::Subtract, value, peak)));
  const int infinity = body_.add_constant(type_of(peak), identity_bits(Op::Minimum, type_of(peak)));
  const int unbounded = apply(Op::Equal, apply(Op::Abs, peak), infinity);
  const int shifted_back = apply(Op::Add, apply(Op::Log, total), peak);
  return rounded(apply(Op::Select, unbounded, peak, shifted_back), dtype);
}

bool Arithmetic::costly(int value) const {
  const std::vector<bool> needed = body_.needed_by({value}, false);
  int count = 0;
  for (size_t i = 0; i < needed.size(); ++i) {
    const Step& step = body_.steps[i];
    if (!needed[i] || step.kind != StepKind::Map) continue;
    if (info(step.op).has(kCostly) || ++count > kMaxRecomputedSteps) return true;
  }
  return false;
}

}  // namespace strided
