// Every op and cast on every type, and the accuracy of float functions.
#include <algorithm>
#include <bit>
#include <cfloat>
#include <cmath>
#include <cstdio>
#include <numbers>
#include <random>
#include <tuple>

#include "reference.h"

namespace strided::test {
namespace {

constexpr double kMaxUlp = 4;

// Zeros, limits and the other values where arithmetic changes its mind.
std::vector<Bits> edge_values(Type type) {
  std::vector<Bits> values;
  if (is_integer(type)) {
    const int width = 8 * item_bytes(type);
    const Bits ones = ~Bits{0} >> (64 - width);
    for (const Bits value : {Bits{0}, Bits{1}, Bits{2}, Bits{7}, Bits(width - 1), Bits(width),
                             ones / 2, ones / 2 + 1}) {
      values.insert(values.end(), {value, (0 - value) & ones});
    }
    return values;
  }
  for (const double value : std::initializer_list<double>{
           0,     0.1,   0.5,     1,      1.5,  2,       2.5,     3,        88.7,     89.4, 100,
           65519, 65520, 0x1p-25, 0x1p24, 1e30, FLT_MAX, FLT_MIN, 0x1p-149, INFINITY, NAN}) {
    values.insert(values.end(), {from_double(value, type), from_double(-value, type)});
  }
  return values;
}

Bits random_value(std::mt19937_64& random, Type type) {
  const Bits bits = random() >> (64 - 8 * item_bytes(type));
  if (random() % 2 == 0) return bits;
  if (is_integer(type)) return bits % 40;
  return from_double(std::ldexp(static_cast<double>(static_cast<int64_t>(random())),
                                -56 - static_cast<int>(random() % 9)),
                     type);
}

Buffer pack(const std::vector<Bits>& values, Type type) {
  Buffer buffer(values.size() * item_bytes(type));
  for (size_t i = 0; i < values.size(); ++i)
    std::memcpy(&buffer[i * item_bytes(type)], &values[i], item_bytes(type));
  return buffer;
}

// Every pair of edge values, then `count` random pairs.
std::array<std::vector<Bits>, 2> operand_pairs(std::mt19937_64& random, Type type, int count) {
  std::array<std::vector<Bits>, 2> pairs;
  const std::vector<Bits> edges = edge_values(type);
  for (const Bits edge : edges) {
    pairs[0].insert(pairs[0].end(), edges.size(), edge);
    pairs[1].insert(pairs[1].end(), edges.begin(), edges.end());
  }
  for (int i = 0; i < 2 * count; ++i) pairs[i % 2].push_back(random_value(random, type));
  return pairs;
}

bool is_approximate(Op op) { return info(op).has(kApproximate); }

Case map_case(Op op, Type type, const std::array<std::vector<Bits>, 2>& pairs) {
  std::vector<Type> types(std::min(info(op).arity, 2), type);
  std::vector<Buffer> operands;
  for (size_t i = 0; i < types.size(); ++i) operands.push_back(pack(pairs[i], type));
  if (op == Op::Select) {
    types.insert(types.begin(), Type::U8);
    operands.insert(operands.begin(), pack(pairs[1], Type::U8));
  }
  return dense_map({StepKind::Map, info(op).has(kCompares) ? Type::U8 : type, op}, types,
                   std::move(operands));
}

void check_cast(std::mt19937_64& random, Type from, Type to) {
  std::vector<Bits> values =
      operand_pairs(random, from, is_half(from) || is_half(to) ? 100000 : 1000)[1];
  const auto make = [&] { return dense_map({StepKind::Cast, to}, {from}, {pack(values, from)}); };
  if (!is_integer(from) && is_integer(to)) {
    run_case(make());  // values out of range must not trap
    const double limit = std::ldexp(1, 8 * item_bytes(to) - (is_unsigned(to) ? 0 : 1));
    std::erase_if(values, [&](Bits bits) {
      const double value = to_double(bits, from);
      return !(value < limit && value >= (is_unsigned(to) ? 0 : -limit));
    });
  }
  const Case test = make();
  require_same(test, run_case(test), interpret(test));
}

// One divisor for each row. Reciprocals are least exact where a significand is nearly all ones, and
// quotients are hardest to round beside a tie.
void check_division_of_rows(std::mt19937_64& random, int effort) {
  constexpr int64_t kWidth = 1001;
  const std::vector<Bits> edges = edge_values(Type::F32);
  const auto scaled = [&](double significand, int range) {
    return from_double(std::ldexp(significand, static_cast<int>(random() % (2 * range)) - range),
                       Type::F32);
  };
  const auto any_significand = [&] { return 1 + static_cast<double>(random() >> 41) * 0x1p-23; };
  std::vector<Bits> divisors = edges;
  for (int i = 1; i <= 4 * effort; ++i)
    divisors.push_back(scaled(i % 2 == 0 ? any_significand() : 2 - (i + 1) * 0x1p-24, 45));
  std::vector<Bits> dividends;
  for (const Bits divisor : divisors) {
    for (int64_t i = 0; i < kWidth; ++i) {
      const double near_tie = (any_significand() + 0x1p-24) * to_double(divisor, Type::F32);
      dividends.push_back(i < std::ssize(edges) ? edges[i]
                          : i % 50 == 0         ? from_double(i % 100 == 0 ? 0.0 : -0.0, Type::F32)
                          : i < kWidth / 2      ? scaled(near_tie, 10)
                                                : scaled(-any_significand(), i < 900 ? 63 : 140));
    }
  }
  Case test = map_case(Op::Divide, Type::F32, {dividends, divisors});
  test.loop.extents = {std::ssize(divisors), kWidth};
  test.loop.kept_rank = 2;
  test.loop.loads[0].strides_bytes = test.loop.stores[0].strides_bytes = {4 * kWidth, 4};
  test.loop.loads[1].strides_bytes = {4, 0};
  require_same(test, run_case(test), interpret(test));
}

// In units of the last place of `scale`, in `type`. A wrong NaN, infinity or zero is infinitely
// far.
double error_ulp(double got, double wanted, double scale, Type type) {
  const double rounded = to_double(from_double(wanted, type), type);
  if (std::isnan(got) || std::isnan(wanted))
    return std::isnan(got) == std::isnan(wanted) ? 0 : INFINITY;
  if (std::isinf(got) || std::isinf(rounded)) return got == rounded ? 0 : INFINITY;
  if (wanted == 0 && got == 0) return std::signbit(got) == std::signbit(wanted) ? 0 : INFINITY;
  const bool single = type == Type::F32;
  const int exponent = std::max(std::ilogb(scale), single ? -126 : -1022);
  return std::fabs(got - wanted) / std::ldexp(1, exponent - (single ? 23 : 52));
}

std::string check_accuracy(Op op, Type type, std::array<std::vector<Bits>, 2> pairs) {
  const int size = item_bytes(type);
  const Buffer result = run_case(map_case(op, type, pairs)).back();
  // With other neighbours, and another place in its vector, an item must give the same bits.
  const size_t count = pairs[0].size();
  const auto partner = [&](size_t i) { return i * 1000003 % count; };
  auto mixed = pairs;
  for (size_t i = 0; i < 2 * count; ++i) mixed[i % 2][i / 2] = pairs[i % 2][partner(i / 2)];
  const Buffer mixed_result = run_case(map_case(op, type, mixed)).back();

  double worst = 0;
  size_t worst_at = 0;
  for (size_t i = 0; i < count; ++i) {
    Bits bits = 0;
    Bits mixed_bits = 0;
    std::memcpy(&bits, &result[partner(i) * size], size);
    std::memcpy(&mixed_bits, &mixed_result[i * size], size);
    const double got = to_double(bits, type);
    const double a = to_double(mixed[0][i], type);
    const double b = to_double(mixed[1][i], type);
    const double wanted = apply_float(op, a, b);
    // logaddexp can cancel, so its error is measured against the larger operand too.
    const double scale =
        op == Op::LogAddExp ? std::fmax(std::fabs(wanted), std::fabs(std::fmax(a, b))) : wanted;
    const bool is_stable =
        bits == mixed_bits || (std::isnan(got) && std::isnan(to_double(mixed_bits, type)));
    const double error = is_stable ? error_ulp(got, wanted, scale, type) : INFINITY;
    if (error > worst) std::tie(worst, worst_at) = std::pair(error, i);
  }
  if (worst <= kMaxUlp) return "";
  std::array<char, 200> text{};
  std::snprintf(text.data(), text.size(), "\n  %s.%s(%.9g, %.9g) is %.3g ULP out",
                std::string(info(op).name).c_str(), std::string(type_name(type)).c_str(),
                to_double(mixed[0][worst_at], type), to_double(mixed[1][worst_at], type), worst);
  return text.data();
}

}  // namespace

void test_every_op(const Options& options) {
  std::mt19937_64 random(options.seed);
  for (int i = 0; i < kTypeCount; ++i) {
    const auto type = static_cast<Type>(i);
    for (size_t row = 0; row < kOpTable.size(); ++row) {
      const auto op = static_cast<Op>(row);
      if (!info(op).accepts(type) || (!is_in_mlx(op) && type != Type::U64)) continue;
      if (op == Op::ComplexMultiply || op == Op::Threefry) continue;  // held to NumPy's and MLX's
      if (!is_integer(type) && is_approximate(op)) continue;
      const Case test = map_case(op, type, operand_pairs(random, type, 1001));
      require_same(test, run_case(test), interpret(test));
    }
    for (int j = 0; j < kTypeCount; ++j) {
      const auto to = static_cast<Type>(j);
      if (is_half(type) ? to == Type::F32 : !is_half(to) || type == Type::F32)
        check_cast(random, type, to);
    }
  }
  check_division_of_rows(random, options.effort);
}

void test_ulp_bound(const Options& options) {
  std::mt19937_64 random(options.seed);
  std::string failures;
  for (const Type type : {Type::F32, Type::F64}) {
    auto pairs = operand_pairs(random, type, (type == Type::F32 ? 1000 : 50) * options.effort);
    for (int i = 1; i < 40 * options.effort; ++i) {
      // Beside the zeros of sin and cos, and either side of 1.
      const double near_one =
          1 + (i % 2 == 0 ? 1 : -1) * std::exp2(-static_cast<double>(random() % 2400) / 100);
      pairs[0].insert(pairs[0].end(),
                      {from_double(i * std::numbers::pi / 2, type), from_double(near_one, type)});
      pairs[1].insert(pairs[1].end(), 2, random_value(random, type));
    }
    for (size_t row = 0; row < kOpTable.size(); ++row) {
      if (is_approximate(static_cast<Op>(row)))
        failures += check_accuracy(static_cast<Op>(row), type, pairs);
    }
  }
  require(failures.empty(), failures);
}

}  // namespace strided::test
