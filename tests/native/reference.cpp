#include "reference.h"

#include <algorithm>
#include <bit>
#include <cmath>

namespace strided::test {
namespace {

using Integer = __int128;  // holds every integer type, and never overflows on them

Bits wrap(Integer value, Type type) {
  return static_cast<Bits>(value) & (~Bits{0} >> (64 - 8 * item_bytes(type)));
}

Integer to_integer(Bits bits, Type type) {
  const int width = 8 * item_bytes(type);
  const bool negative = !is_unsigned(type) && (bits >> (width - 1)) != 0;
  return Integer{bits} - (negative ? Integer{1} << width : 0);
}

struct HalfFormat {
  int fraction_bits;
  int bias;
};
HalfFormat format_of(Type type) {
  return type == Type::F16 ? HalfFormat{10, 15} : HalfFormat{7, 127};
}

double inverse_erf(double y) {
  if (!(std::fabs(y) < 1)) return std::fabs(y) == 1 ? y * INFINITY : NAN;
  const double x = std::fabs(y);
  double low = 0;
  double high = x < 0.5 ? x : 7;
  for (int step = 0; step < 60; ++step) {
    const double middle = (low + high) / 2;
    ((x < 0.5 ? std::erf(middle) < x : std::erfc(middle) > 1 - x) ? low : high) = middle;
  }
  return std::copysign(high, y);
}

template <typename T>
bool compare(Op op, T a, T b) {
  // clang-format off
  switch (op) {
    case Op::LogicalNot: return a == 0;
    case Op::Equal: return a == b;
    case Op::NotEqual: return a != b;
    case Op::Less: return a < b;
    case Op::LessEqual: return a <= b;
    case Op::Greater: return a > b;
    default: return a >= b;
  }
  // clang-format on
}

Integer apply_integer(Op op, Integer a, Integer b, int width) {
  using Modular = unsigned __int128;
  const Integer remainder = b == 0 ? a : (a % b + b) % b;
  const bool shifts = b >= 0 && b < width;
  // clang-format off
  switch (op) {
    case Op::Abs: return a < 0 ? -a : a;
    case Op::Negative: return -a;
    case Op::Sign: return (a > 0) - (a < 0);
    case Op::Square: return Modular(a) * a;
    case Op::BitwiseInvert: return ~a;
    case Op::Add: return a + b;
    case Op::Subtract: return a - b;
    case Op::Multiply: return Modular(a) * b;
    case Op::MultiplyHigh: return (Modular(a) * b) >> 64;
    case Op::UpperHalf: return a >> 32;
    case Op::JoinHalves: return a | b << 32;
    case Op::FloorDivide: return b == 0 ? 0 : (a - remainder) / b;
    case Op::Remainder: return remainder;
    case Op::Maximum: return a > b ? a : b;
    case Op::Minimum: return a < b ? a : b;
    case Op::LogicalAnd: case Op::BitwiseAnd: return a & b;
    case Op::LogicalOr: case Op::BitwiseOr: return a | b;
    case Op::BitwiseXor: return a ^ b;
    case Op::LeftShift: return shifts ? Modular(a) << b : 0;
    case Op::RightShift: return a >> (shifts ? b : 100);
    case Op::Power: {
      if (b <= 0) return b == 0;
      const Modular root = apply_integer(op, a, b / 2, width);
      return root * root * (b % 2 == 1 ? a : 1);
    }
    default: throw std::logic_error("no integer reference for " + std::string(info(op).name));
  }
  // clang-format on
}

Bits cast(Bits bits, Type from, Type to) {
  if (!is_integer(from)) {
    const double value = to_double(bits, from);
    return is_integer(to) ? wrap(static_cast<Integer>(value), to) : from_double(value, to);
  }
  const Integer value = to_integer(bits, from);
  if (is_integer(to)) return wrap(value, to);
  return from_double(to == Type::F32 ? static_cast<float>(value) : static_cast<double>(value), to);
}

int64_t offset_at(const Loop& loop, const Operand& operand, int64_t element) {
  int64_t offset = operand.offset_bytes;
  for (int axis = loop.rank() - 1; axis >= 0; --axis) {
    offset += element % loop.extents[axis] * operand.strides_bytes[axis];
    element /= loop.extents[axis];
  }
  return offset;
}

Bits read(const std::vector<Buffer>& buffers, const Operand& operand, int64_t offset) {
  if (operand.buffer == kNoBuffer) return wrap(offset, Type::U32);
  Bits bits = 0;
  std::memcpy(&bits, &buffers[operand.buffer][offset], item_bytes(operand.type));
  return bits;
}

void write(std::vector<Buffer>& buffers, const Operand& operand, int64_t offset, Bits bits) {
  std::memcpy(&buffers[operand.buffer][offset], &bits, item_bytes(operand.type));
}

// The value of a step at every element, given those of the steps before it.
std::vector<Bits> evaluate(const Case& test, const Step& step,
                           const std::vector<std::vector<Bits>>& values) {
  const Loop& loop = test.loop;
  const int64_t row = loop.reduced_size();
  std::vector<Bits> result(loop.kept_size() * row);
  Bits running = 0;
  for (int64_t i = 0; i < std::ssize(result); ++i) {
    if (step.kind == StepKind::Load) {
      const Operand& load = loop.loads[step.args[0]];
      result[i] = read(test.buffers, load, offset_at(loop, load, i));
    } else if (step.kind == StepKind::Constant) {
      result[i] = loop.body.constants[step.args[0]];
    } else if (step.kind == StepKind::Scan) {
      const int64_t at = step.is_reversed() ? i / row * row + row - 1 - i % row : i;
      const Bits before = i % row == 0 ? identity_bits(step.op, step.type) : running;
      running = apply_step({StepKind::Map, step.type, step.op}, step.type,
                           {before, values[step.args[0]][at]});
      result[at] = step.is_exclusive() ? before : running;
    } else if (step.kind == StepKind::Reduce) {
      const Bits before = i % row == 0 ? identity_bits(step.op, step.type) : result[i - 1];
      result[i] = apply_step({StepKind::Map, step.type, step.op}, step.type,
                             {before, values[step.args[0]][i]});
      if (i % row == row - 1) std::fill_n(&result[i + 1 - row], row - 1, result[i]);
    } else {
      std::array<Bits, 3> args{};
      for (int arg = 0; arg < step.arity(); ++arg) args[arg] = values[step.args[arg]][i];
      result[i] = apply_step(step, loop.body.steps[step.args[step.arity() - 1]].type, args);
    }
  }
  return result;
}

}  // namespace

double to_double(Bits bits, Type type) {
  if (is_integer(type)) return static_cast<double>(to_integer(bits, type));
  if (type == Type::F64) return std::bit_cast<double>(bits);
  if (type == Type::F32) return std::bit_cast<float>(static_cast<uint32_t>(bits));
  const auto [fraction_bits, bias] = format_of(type);
  const int exponent = static_cast<int>(bits & 0x7fff) >> fraction_bits;
  const int fraction = static_cast<int>(bits) & ((1 << fraction_bits) - 1);
  const double sign = (bits & 0x8000) != 0 ? -1 : 1;
  if (exponent == 2 * bias + 1) return fraction == 0 ? sign * INFINITY : NAN;
  return sign * std::ldexp(fraction + (exponent == 0 ? 0 : 1 << fraction_bits),
                           std::max(exponent, 1) - bias - fraction_bits);
}

Bits from_double(double value, Type type) {
  if (type == Type::F64) return std::bit_cast<Bits>(value);
  if (type == Type::F32) return std::bit_cast<uint32_t>(static_cast<float>(value));
  const auto [fraction_bits, bias] = format_of(type);
  const Bits infinity = Bits(2 * bias + 1) << fraction_bits;
  const Bits sign = std::signbit(value) ? 0x8000 : 0;
  if (!std::isfinite(value)) return std::isnan(value) ? 0x7fff : sign | infinity;
  const int exponent = std::max(std::ilogb(value), 1 - bias);
  const auto steps =
      static_cast<Bits>(std::rint(std::ldexp(std::fabs(value), fraction_bits - exponent)));
  return sign | std::min(infinity, (Bits(exponent + bias - 1) << fraction_bits) + steps);
}

double apply_float(Op op, double a, double b) {
  // clang-format off
  switch (op) {
    case Op::Abs: return std::fabs(a);
    case Op::Negative: return -a;
    case Op::Sign: return (a > 0) - (a < 0);
    case Op::Square: return a * a;
    case Op::Ceil: return std::ceil(a);
    case Op::Floor: return std::floor(a);
    case Op::Round: return std::nearbyint(a);
    case Op::Sqrt: return std::sqrt(a);
    case Op::Rsqrt: return 1 / std::sqrt(a);
    case Op::Exp: return std::exp(a);
    case Op::Expm1: return std::expm1(a);
    case Op::Log: return std::log(a);
    case Op::Log2: return std::log2(a);
    case Op::Log10: return std::log10(a);
    case Op::Log1p: return std::log1p(a);
    case Op::Sigmoid: return std::exp(std::fmin(a, 0)) / (1 + std::exp(-std::fabs(a)));
    case Op::Erf: return std::erf(a);
    case Op::ErfInv: return inverse_erf(a);
    case Op::Sin: return std::sin(a);
    case Op::Cos: return std::cos(a);
    case Op::Tan: return std::tan(a);
    case Op::Sinh: return std::sinh(a);
    case Op::Cosh: return std::cosh(a);
    case Op::Tanh: return std::tanh(a);
    case Op::ArcSin: return std::asin(a);
    case Op::ArcCos: return std::acos(a);
    case Op::ArcTan: return std::atan(a);
    case Op::ArcSinh: return std::asinh(a);
    case Op::ArcCosh: return std::acosh(a);
    case Op::ArcTanh: return std::atanh(a);
    case Op::Add: return a + b;
    case Op::Subtract: return a - b;
    case Op::Multiply: return a * b;
    case Op::Divide: return a / b;
    case Op::Power: return std::pow(a, b);
    case Op::ArcTan2: return std::atan2(a, b);
    case Op::Maximum: return std::isnan(a) || a > b ? a : b;
    case Op::Minimum: return std::isnan(a) || a < b ? a : b;
    case Op::LogAddExp:
      if (std::isinf(a) && a == b) return a;
      return std::fmax(a, b) + std::log1p(std::exp(-std::fabs(a - b)));
    case Op::Remainder: {
      const double rest = std::fmod(a, b);
      return (rest < 0 && b > 0) || (rest > 0 && b < 0) ? rest + b : rest;
    }
    default: throw std::logic_error("no float reference for " + std::string(info(op).name));
  }
  // clang-format on
}

Bits apply_step(const Step& step, Type operand, const std::array<Bits, 3>& args) {
  if (step.kind == StepKind::Bitcast) return args[0];
  if (step.kind == StepKind::Cast) return cast(args[0], operand, step.type);
  if (step.op == Op::Select) return args[0] != 0 ? args[1] : args[2];
  const bool compares = info(step.op).has(kCompares);
  if (is_integer(operand)) {
    const Integer a = to_integer(args[0], operand);
    const Integer b = to_integer(args[1], operand);
    return compares ? compare(step.op, a, b)
                    : wrap(apply_integer(step.op, a, b, 8 * item_bytes(operand)), operand);
  }
  const double a = to_double(args[0], operand);
  const double b = to_double(args[1], operand);
  if (compares) return compare(step.op, a, b);
  if (step.op == Op::FloorDivide)
    return from_double(std::floor(to_double(from_double(a / b, operand), operand)), operand);
  return from_double(apply_float(step.op, a, b), operand);
}

std::vector<Buffer> interpret(const Case& test) {
  const Loop& loop = test.loop;
  std::vector<std::vector<Bits>> values;
  for (const Step& step : loop.body.steps) values.push_back(evaluate(test, step, values));
  std::vector<Buffer> buffers = test.buffers;
  for (size_t i = 0; i < loop.stores.size(); ++i) {
    const std::vector<Bits>& result = values[loop.body.results[i]];
    for (int64_t element = 0; element < std::ssize(result); ++element) {
      write(buffers, loop.stores[i], offset_at(loop, loop.stores[i], element), result[element]);
    }
  }
  return buffers;
}

void require_same(const Case& test, std::vector<Buffer> got, const std::vector<Buffer>& wanted) {
  if (got == wanted) return;
  const Loop& loop = test.loop;
  for (const Operand& store : loop.stores) {
    for (int64_t element = 0; element < loop.kept_size() * loop.reduced_size(); ++element) {
      const int64_t offset = offset_at(loop, store, element);
      const Bits actual = read(got, store, offset);
      const Bits expected = read(wanted, store, offset);
      if (actual == expected) continue;
      if (!std::isnan(to_double(actual, store.type)) ||
          !std::isnan(to_double(expected, store.type))) {
        require(false, "element " + std::to_string(element) + " must have bits " +
                           std::to_string(expected) + ", got " + std::to_string(actual) +
                           describe(test));
      }
      write(got, store, offset, expected);
    }
  }
  if (got != wanted) require(false, "a byte outside the stores changed" + describe(test));
}

}  // namespace strided::test
