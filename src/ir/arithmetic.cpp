#include "ir/arithmetic.h"

namespace strided {
namespace {

// As many cheap steps as a memory-bound kernel hides behind its loads.
constexpr int kMaxRecomputedSteps = 4;

constexpr Dtype kFloat{Type::F32};

bool is_complex(Dtype dtype) { return dtype.meaning == Dtype::Complex; }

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

Pair Arithmetic::parts(int value) {
  return value < 0 ? pairs_[kFirstPair - value] : unpack(body_, value, Type::F32);
}

int Arithmetic::conjugate(int value) {
  const auto [re, im] = parts(value);
  return complex({re, apply(Op::Negative, im)});
}

int Arithmetic::rounded(int value, Dtype dtype) {
  return value < 0 ? pack(body_, parts(value)) : convert(value, dtype.type);
}

int Arithmetic::cast(int value, Dtype from, Dtype to) {
  if (is_complex(to))
    return is_complex(from) ? value : complex({cast(value, from, kFloat), zero(Type::F32)});
  if (is_complex(from)) {
    const auto [re, im] = parts(value);
    const int real = cast(re, kFloat, to);
    return to.meaning == Dtype::Bool ? apply(Op::LogicalOr, real, is_nonzero(im)) : real;
  }
  value = usable(value, from);
  if (to.meaning == Dtype::Bool) return from.meaning == Dtype::Bool ? value : is_nonzero(value);
  const bool is_exact = item_bytes(from.type) == 1;  // a half type holds every byte
  return convert(value, is_exact ? computing_type(to) : to.type);
}

int Arithmetic::map(Op op, std::span<const int> values, Dtype operand_dtype) {
  if (is_complex(operand_dtype)) {
    if (op == Op::Select) return choose(values[0], values[1], values[2], operand_dtype);
    const Pair a = parts(values[0]);
    const Pair b = parts(values.back());
    return info(op).has(kCompares) ? complex_compare(body_, op, a, b)
                                   : complex(complex_map(body_, op, a, b));
  }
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
  if (a < 0 || b < 0) {
    const Pair first = parts(a);
    const Pair second = parts(b);
    return complex({apply(Op::Select, condition, first[0], second[0]),
                    apply(Op::Select, condition, first[1], second[1])});
  }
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

// The first NaN counts as the extreme.
int Arithmetic::is_extreme(int value, int extreme) {
  const int found = apply(Op::Equal, value, extreme);
  if (is_integer(type_of(value))) return found;
  return apply(Op::LogicalOr, found, apply(Op::NotEqual, value, value));
}

std::pair<Pair, int> Arithmetic::complex_extreme(Op op, int value) {
  const auto [re, im] = parts(value);
  const int key = apply(Op::Select, apply(Op::NotEqual, im, im), im, re);
  const int best_re = fold(op, key);
  const int ties = is_extreme(key, best_re);
  const int best_im = fold(op, apply(Op::Select, ties, im, identity(op, Type::F32)));
  const int wins = apply(Op::LogicalAnd, ties, apply(Op::Equal, im, best_im));
  return {{best_re, best_im}, apply(Op::LogicalOr, wins, apply(Op::NotEqual, key, key))};
}

int Arithmetic::complex_reduce(Op op, int value) {
  if (op == Op::Multiply) return fold(Op::ComplexMultiply, rounded(value, {Type::U64}));
  if (op != Op::Add) return complex(complex_extreme(op, value).first);
  const auto [re, im] = parts(value);
  return complex({fold(op, re), fold(op, im)});
}

int Arithmetic::reduce(Op op, int value, Dtype from, Dtype to) {
  if (is_complex(to)) return complex_reduce(op, value);
  const int total = fold(op, from == to ? usable(value, from) : cast(value, from, to));
  return info(op).has(kExact) ? total : rounded(total, to);
}

int Arithmetic::reduce_nothing(Op op, Dtype dtype) {
  if (is_complex(dtype)) return cast(identity(op, Type::F32), kFloat, dtype);
  const Type type = computing_type(dtype);
  const uint64_t bits = identity_bits(op, type);
  return body_.add_constant(type, dtype.meaning == Dtype::Bool ? bits & 1 : bits);
}

int Arithmetic::arg_reduce(Op op, int value, int position, Dtype dtype) {
  if (!is_complex(dtype)) value = usable(value, dtype);
  const int found =
      is_complex(dtype) ? complex_extreme(op, value).second : is_extreme(value, fold(op, value));
  return fold(Op::Minimum, apply(Op::Select, found, position, identity(Op::Minimum, Type::U32)));
}

int Arithmetic::scan(Op op, bool is_reversed, bool is_exclusive, int value, Dtype from, Dtype to) {
  const auto running = [&](Op join, int term) {
    const Type type = type_of(term);
    if (!folds_) return is_exclusive ? identity(join, type) : term;
    return body_.add(
        {StepKind::Scan, type, join, {term, is_reversed ? 1 : 0, is_exclusive ? 1 : 0}});
  };
  if (is_complex(to)) {
    if (op == Op::Multiply) return running(Op::ComplexMultiply, rounded(value, to));
    const auto [re, im] = parts(value);
    return complex({running(op, re), running(op, im)});
  }
  value = usable(value, from);
  const bool is_narrow = item_bytes(computing_type(to)) < 4;
  int total = running(op, convert(value, is_narrow ? Type::I32 : computing_type(to)));
  // The first result is the identity of the narrow type.
  if (is_narrow && is_exclusive && info(op).has(kExact))
    total = apply(op, total, convert(reduce_nothing(op, to), Type::I32));
  return to.meaning == Dtype::Bool ? is_nonzero(total) : rounded(total, to);
}

// `nn.log_softmax` subtracts a row's maximum, and then so does logsumexp. The second is 0, unless
// the first is not finite, and then the row has a NaN anyway.
bool Arithmetic::is_below_its_peak(int value) const {
  const Step& step = body_.steps[value];
  if (!folds_ || step.kind != StepKind::Map || step.op != Op::Subtract) return false;
  const Step peak{StepKind::Reduce, step.type, Op::Maximum, {step.args[0]}};
  return body_.steps[step.args[1]] == peak;
}

int Arithmetic::softmax(int value, int row_value, Dtype dtype) {
  row_value = usable(row_value, dtype);
  const bool is_shifted = is_below_its_peak(row_value);
  const auto weight = [&](int x) {
    x = usable(x, dtype);
    return apply(Op::Exp, is_shifted ? x : apply(Op::Subtract, x, fold(Op::Maximum, row_value)));
  };
  const int total = fold(Op::Add, weight(row_value));
  // The total lies between 1 and the row's length, so its reciprocal is a normal number.
  const int one = identity(Op::Multiply, type_of(total));
  return rounded(apply(Op::Multiply, weight(value), apply(Op::Divide, one, total)), dtype);
}

int Arithmetic::log_sum_exp(int row_value, Dtype dtype) {
  const int value = usable(row_value, dtype);
  if (is_below_its_peak(value))
    return rounded(apply(Op::Log, fold(Op::Add, apply(Op::Exp, value))), dtype);
  const int peak = fold(Op::Maximum, value);
  const int total = fold(Op::Add, apply(Op::Exp, apply(Op::Subtract, value, peak)));
  const int infinity = identity(Op::Minimum, type_of(peak));
  const int unbounded = apply(Op::Equal, apply(Op::Abs, peak), infinity);
  const int shifted_back = apply(Op::Add, apply(Op::Log, total), peak);
  return rounded(apply(Op::Select, unbounded, peak, shifted_back), dtype);
}

bool Arithmetic::costly(int value) const {
  const Pair steps = value < 0 ? pairs_[kFirstPair - value] : Pair{value, value};
  const std::vector<bool> needed = body_.needed_by({steps[0], steps[1]}, false);
  int count = 0;
  for (size_t i = 0; i < needed.size(); ++i) {
    const Step& step = body_.steps[i];
    if (!needed[i] || step.kind != StepKind::Map || step.op == Op::UpperHalf) continue;
    if (info(step.op).has(kCostly) || ++count > kMaxRecomputedSteps) return true;
  }
  return false;
}

}  // namespace strided
