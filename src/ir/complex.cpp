#include "ir/complex.h"

#include <bit>
#include <limits>
#include <numbers>
#include <stdexcept>

namespace strided {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();
constexpr float kHuge = 0x1p126F;

// A step, with operators that add more.
struct Real {
  Body* body;
  int step;

  [[nodiscard]] Real of(float value) const {
    return {body, body->shared_constant(Type::F32, std::bit_cast<uint32_t>(value))};
  }
  [[nodiscard]] Real operator()(Op op) const { return {body, body->add_map(op, step)}; }
  [[nodiscard]] Real operator()(Op op, Real b) const {
    return {body, body->add_map(op, step, b.step)};
  }
  [[nodiscard]] Real as(Type type) const {
    return {body, body->add({StepKind::Bitcast, type, {}, {step}})};
  }
};

#define STRIDED_OPERATOR(symbol, op)                                             \
  [[maybe_unused]] Real operator symbol(Real a, Real b) { return a(Op::op, b); } \
  [[maybe_unused]] Real operator symbol(Real a, float b) { return a(Op::op, a.of(b)); }
STRIDED_OPERATOR(+, Add)
STRIDED_OPERATOR(-, Subtract)
STRIDED_OPERATOR(*, Multiply)
STRIDED_OPERATOR(/, Divide)
STRIDED_OPERATOR(<, Less)
STRIDED_OPERATOR(>, Greater)
STRIDED_OPERATOR(==, Equal)
STRIDED_OPERATOR(&, LogicalAnd)
STRIDED_OPERATOR(|, LogicalOr)
#undef STRIDED_OPERATOR

Real operator-(Real a) { return a(Op::Negative); }
Real abs(Real a) { return a(Op::Abs); }
Real is_nan(Real a) { return a(Op::NotEqual, a); }
Real where(Real condition, Real a, Real b) {
  return {a.body, a.body->add_map(Op::Select, condition.step, a.step, b.step)};
}

Real copysign(Real size, Real sign) {
  const Real sign_bit{size.body, size.body->shared_constant(Type::U32, uint32_t{1} << 31)};
  return abs(size)
      .as(Type::U32)(Op::BitwiseOr, sign.as(Type::U32)(Op::BitwiseAnd, sign_bit))
      .as(Type::F32);
}

struct Complex {
  Real re, im;
};

Complex where(Real condition, Complex a, Complex b) {
  return {where(condition, a.re, b.re), where(condition, a.im, b.im)};
}
Complex operator+(Complex a, Complex b) { return {a.re + b.re, a.im + b.im}; }
Complex operator-(Complex a, Complex b) { return {a.re - b.re, a.im - b.im}; }
Complex operator*(Complex a, float b) { return {a.re * b, a.im * b}; }
Complex operator*(Complex a, Complex b) {
  return {a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re};
}
Complex times_i(Complex z) { return {-z.im, z.re}; }
Complex over_i(Complex z) { return {z.im, -z.re}; }
Complex number(Complex like, float re, float im = 0) { return {like.re.of(re), like.re.of(im)}; }
Real is_zero(Complex z) { return (z.re == 0) & (z.im == 0); }
Real is_infinite(Complex z) { return (abs(z.re) == kInfinity) | (abs(z.im) == kInfinity); }
Real is_greater(Complex a, Complex b) { return (a.re > b.re) | ((a.re == b.re) & (a.im > b.im)); }

// Smith's method. Halving keeps its sums finite.
Complex operator/(Complex a, Complex b) {
  const Real largest =
      abs(a.re)(Op::Maximum, abs(a.im))(Op::Maximum, abs(b.re)(Op::Maximum, abs(b.im)));
  const Real scale = where(largest > kHuge, largest.of(0.5F), largest.of(1));
  const Real turns = abs(b.re) < abs(b.im);
  const auto prepared = [&](Complex z) {
    return where(turns, over_i({z.re * scale, z.im * scale}), {z.re * scale, z.im * scale});
  };
  const Complex top = prepared(a);
  const Complex bottom = prepared(b);
  const Real ratio = where(is_zero(b), a.re.of(0), bottom.im / bottom.re);
  const Real divisor = where(is_zero(b), a.re.of(0), bottom.re + bottom.im * ratio);
  return {(top.re + top.im * ratio) / divisor, (top.im - top.re * ratio) / divisor};
}

// |z| is `larger` times the root of 1 + `ratio_squared`, and no square overflows.
struct Modulus {
  Real larger, smaller, ratio_squared;

  explicit Modulus(Complex z)
      : larger(abs(z.re)(Op::Maximum, abs(z.im))),
        smaller(abs(z.re)(Op::Minimum, abs(z.im))),
        ratio_squared(where(larger == 0, larger, smaller / larger)(Op::Square)) {}
};

Real abs(Complex z) {
  const Modulus m(z);
  return where(is_infinite(z), z.re.of(kInfinity), m.larger * (m.ratio_squared + 1)(Op::Sqrt));
}

// 1, or a half where a sum of z's parts could overflow.
Real shrinking(Complex z) {
  return where(abs(z.re)(Op::Maximum, abs(z.im)) > kHuge, z.re.of(0.5F), z.re.of(1));
}

Complex sqrt(Complex z) {
  const Real scale = shrinking(z);
  const Real half = scale * scale * 0.5F;
  const Real root = (abs(z.re) * half + abs(Complex{z.re * half, z.im * half}))(Op::Sqrt) / scale;
  const Real other = where(root == 0, root, abs(z.im) / (root * 2));
  const Real is_left = z.re < 0;
  const Complex result{where(is_left, other, root), copysign(where(is_left, root, other), z.im)};
  return where(abs(z.im) == kInfinity, {abs(z.im), z.im}, result);
}

// 0 where the factor is, even if the size is not finite.
Real scaled(Real factor, Real size) {
  return where(factor == 0, factor * copysign(factor.of(1), size), factor * size);
}

Complex exp(Complex z) {
  // The size may overflow where the result does not.
  constexpr float kMostWhole = 88;
  const Real is_large = z.re > kMostWhole;
  const Real size = where(is_large, z.re * 0.5F, z.re)(Op::Exp);
  const Real again = where(is_large, size, size.of(1));
  const Complex result{z.im(Op::Cos) * size * again,
                       where(z.im == 0, z.im, z.im(Op::Sin) * size * again)};
  return where((size == 0) & is_nan(result.re), number(z, 0), result);
}

Complex log(Complex z) {
  const Modulus m(z);
  const Real is_near_one = (m.larger > 0.5F) & (m.larger < 2);
  const Real excess = (m.larger - 1) * (m.larger + 1) + m.smaller * m.smaller;
  const Real size = where(is_near_one, m.larger.of(1), m.larger)(Op::Log) +
                    where(is_near_one, excess, m.ratio_squared)(Op::Log1p) * 0.5F;
  return {where(is_infinite(z), size.of(kInfinity), size), z.im(Op::ArcTan2, z.re)};
}

Complex log1p(Complex z) {
  const Complex plain = log({z.re + 1, z.im});
  const Real near_zero = (z.re * (z.re + 2) + z.im * z.im)(Op::Log1p) * 0.5F;
  return {where(abs(z.re) + abs(z.im) < 0.5F, near_zero, plain.re), plain.im};
}

Complex sinh(Complex z) {
  return {scaled(z.im(Op::Cos), z.re(Op::Sinh)), scaled(z.im(Op::Sin), z.re(Op::Cosh))};
}
Complex cosh(Complex z) {
  return {z.im(Op::Cos) * z.re(Op::Cosh), scaled(z.im(Op::Sin), z.re(Op::Sinh))};
}

// This and the inverse functions are Kahan's, from "Branch cuts for complex elementary functions".
Complex tanh(Complex z) {
  constexpr float kSaturated = 11;
  const Real tangent = z.im(Op::Tan);
  const Real beta = tangent * tangent + 1;
  const Real s = z.re(Op::Sinh);
  const Real divisor = beta * s * s + 1;
  const Complex far{copysign(s.of(1), z.re), tangent / beta * (abs(z.re) * -2)(Op::Exp) * 4};
  return where(abs(z.re) > kSaturated, far,
               {beta * (s * s + 1)(Op::Sqrt)*s / divisor, tangent / divisor});
}

// asinh(a * b + c * d), where the products are as large as z. Past kHuge, it is a logarithm.
Real asinh_of_products(Complex z, Real a, Real b, Real c, Real d) {
  const Real scale = shrinking(z);
  const Real result = (a * scale * b + c * scale * d)(Op::ArcSinh);
  return where(scale == 1, result, result + copysign(a.of(std::numbers::ln2_v<float>), result));
}

Complex asin(Complex z) {
  const Complex a = sqrt({z.re.of(1) - z.re, -z.im});
  const Complex b = sqrt({z.re + 1, z.im});
  const Real scale = shrinking(z);
  return {(z.re * scale)(Op::ArcTan2, a.re * scale * b.re - a.im * scale * b.im),
          asinh_of_products(z, a.re, b.im, -a.im, b.re)};
}

Complex acos(Complex z) {
  const Complex a = sqrt({z.re.of(1) - z.re, -z.im});
  const Complex b = sqrt({z.re + 1, z.im});
  return {a.re(Op::ArcTan2, b.re) * 2, asinh_of_products(z, b.re, a.im, -b.im, a.re)};
}

Complex acosh(Complex z) {
  const Complex a = sqrt({z.re - 1, z.im});
  const Complex b = sqrt({z.re + 1, z.im});
  return {asinh_of_products(z, a.re, b.re, a.im, b.im), a.im(Op::ArcTan2, b.re) * 2};
}

Complex atanh(Complex z) {
  constexpr float kTooLargeToSquare = 0x1p60F;
  const Real x = abs(z.re);
  const Real gap = x.of(1) - x;
  const Real is_near_pole = (gap == 0) & (abs(z.im) < 1 / kTooLargeToSquare);
  const Real size =
      where(is_near_pole, (x.of(std::numbers::ln2_v<float>) - abs(z.im)(Op::Log)) * 0.5F,
            (x * 4 / (gap * gap + z.im * z.im))(Op::Log1p) * 0.25F);
  const Complex near{copysign(size, z.re),
                     (z.im * 2)(Op::ArcTan2, gap * (x + 1) - z.im * z.im) * 0.5F};
  const Complex far{x.of(0) * copysign(x.of(1), z.re),
                    copysign(x.of(std::numbers::pi_v<float> / 2), z.im)};
  return where(x + abs(z.im) > kTooLargeToSquare, far, near);
}

Complex power(Complex z, Complex w) {
  const Complex of_zero = where(
      w.re > 0, number(z, 0),
      number(z, std::numeric_limits<float>::quiet_NaN(), std::numeric_limits<float>::quiet_NaN()));
  return where(is_zero(w), number(z, 1), where(is_zero(z), of_zero, exp(w * log(z))));
}

Complex log_add_exp(Complex a, Complex b) {
  const Real is_first = is_greater(a, b);
  const Complex high = where(is_first, a, b);
  const Complex low = where(is_first, b, a);
  return where((low.re == -kInfinity) | (high.re == kInfinity), high,
               high + log1p(exp(low - high)));
}

// NaN wins, as with real numbers.
Complex extreme(Real is_first, Complex a, Complex b) {
  const auto has_nan = [](Complex z) { return is_nan(z.re) | is_nan(z.im); };
  return where(has_nan(a), a, where(has_nan(b), b, where(is_first, a, b)));
}

Complex apply(Op op, Complex a, Complex b) {
  // clang-format off
  switch (op) {
    case Op::Abs: return {abs(a), a.re.of(0)};
    case Op::Negative: return {-a.re, -a.im};
    case Op::Sign: return where(is_zero(a), a, {a.re / abs(a), a.im / abs(a)});
    case Op::Square: return a * a;
    case Op::Round: return {a.re(Op::Round), a.im(Op::Round)};
    case Op::Sqrt: return sqrt(a);
    case Op::Rsqrt: return number(a, 1) / sqrt(a);
    case Op::Exp: return exp(a);
    case Op::Log: return log(a);
    case Op::Log2: return log(a) * std::numbers::log2e_v<float>;
    case Op::Log10: return log(a) * std::numbers::log10e_v<float>;
    case Op::Log1p: return log1p(a);
    case Op::Sin: return over_i(sinh(times_i(a)));
    case Op::Cos: return cosh(times_i(a));
    case Op::Tan: return over_i(tanh(times_i(a)));
    case Op::Sinh: return sinh(a);
    case Op::Cosh: return cosh(a);
    case Op::Tanh: return tanh(a);
    case Op::ArcSin: return asin(a);
    case Op::ArcCos: return acos(a);
    case Op::ArcTan: return over_i(atanh(times_i(a)));
    case Op::ArcSinh: return times_i(asin(over_i(a)));
    case Op::ArcCosh: return acosh(a);
    case Op::ArcTanh: return atanh(a);
    case Op::Add: return a + b;
    case Op::Subtract: return a - b;
    case Op::Multiply: return a * b;
    case Op::Divide: return a / b;
    case Op::Power: return power(a, b);
    case Op::LogAddExp: return log_add_exp(a, b);
    case Op::Maximum: return extreme(is_greater(a, b), a, b);
    case Op::Minimum: return extreme(is_greater(b, a), a, b);
    default: break;
  }
  // clang-format on
  throw std::logic_error("[mlx_strided] an op must have a complex form, got " +
                         std::string(info(op).name) + ".");
}

Complex in(Body& body, Pair pair) { return {{&body, pair[0]}, {&body, pair[1]}}; }

}  // namespace

Pair complex_map(Body& body, Op op, Pair a, Pair b) {
  const Complex result = apply(op, in(body, a), in(body, b));
  return {result.re.step, result.im.step};
}

int complex_compare(Body& body, Op op, Pair first, Pair second) {
  const bool swaps = op == Op::Less || op == Op::LessEqual;
  const Complex a = in(body, swaps ? second : first);
  const Complex b = in(body, swaps ? first : second);
  if (op == Op::Less || op == Op::Greater) return is_greater(a, b).step;
  const Real is_equal = (a.re == b.re) & (a.im == b.im);
  if (op == Op::Equal) return is_equal.step;
  return (op == Op::NotEqual ? is_equal(Op::LogicalNot) : is_equal | is_greater(a, b)).step;
}

Pair unpack(Body& body, int bits, Type type) {
  const auto lower_half = [&](int value) {
    return body.convert(StepKind::Bitcast, body.convert(StepKind::Cast, value, Type::U32), type);
  };
  return {lower_half(bits), lower_half(body.add_map(Op::UpperHalf, bits))};
}

int pack(Body& body, Pair halves) {
  const auto widened = [&](int half) {
    return body.convert(StepKind::Cast, body.convert(StepKind::Bitcast, half, Type::U32),
                        Type::U64);
  };
  const int lower = widened(halves[0]);
  return body.add_map(Op::JoinHalves, lower, widened(halves[1]));
}

}  // namespace strided
