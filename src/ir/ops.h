// The op table. Lowering, replay, the back ends and the tests all read it.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>

#include "ir/types.h"

namespace strided {

enum OpTraits : uint8_t {
  kIntegers = 1,  // defined on the eight integer types
  kFloats = 2,    // defined on F32 and F64; half types are widened first
  kNumbers = kIntegers | kFloats,
  kCostly = 4,        // too slow to recompute under a broadcast
  kCompares = 8,      // gives a U8 that is 0 or 1
  kExact = 16,        // the result needs no more bits than its operands, so it is never rounded
  kDivides = 32,      // traps in stock MLX on some integers, so it is lowered at any size
  kApproximate = 64,  // not correctly rounded, so its last bits are not stock MLX's
  kFunction = kCostly | kApproximate,
  kBitwise = 128,  // stock MLX's vmap forgets to broadcast its operands
};

// A row is X(name of MLX's primitive, MLX's function, operands, traits, MSL over a, b and c).
// The CPU's arithmetic is in src/cpu/simd. The traits speak of kernels' types; `is_defined` in
// ir/arithmetic.h says on which of MLX's dtypes an op has a meaning.
// clang-format off
#define STRIDED_MLX_OPS(X)                                                                     \
  X(Abs,           abs,            1, kNumbers | kExact,              "magnitude(a)")          \
  X(Negative,      negative,       1, kNumbers | kExact,              "negate(a)")             \
  X(Sign,          sign,           1, kNumbers | kExact,              "signum(a)")             \
  X(Square,        square,         1, kNumbers,                       "times(a, a)")           \
  X(BitwiseInvert, bitwise_invert, 1, kIntegers,                      "~a")                    \
  X(LogicalNot,    logical_not,    1, kIntegers | kCompares,          "a == 0")                \
  X(Ceil,          ceil,           1, kFloats | kExact,               "ceil(a)")               \
  X(Floor,         floor,          1, kFloats | kExact,               "floor(a)")              \
  X(Round,         round,          1, kFloats | kExact,               "rint(a)")               \
  X(Sqrt,          sqrt,           1, kFloats | kCostly,              "precise::sqrt(a)")      \
  X(Rsqrt,         rsqrt,          1, kFloats | kFunction,            "precise::rsqrt(a)")     \
  X(Exp,           exp,            1, kFloats | kFunction,            "precise::exp(a)")       \
  X(Expm1,         expm1,          1, kFloats | kFunction,            "exp_minus_one(a)")      \
  X(Log,           log,            1, kFloats | kFunction,            "precise::log(a)")       \
  X(Log2,          log2,           1, kFloats | kFunction,            "precise::log2(a)")      \
  X(Log10,         log10,          1, kFloats | kFunction,            "precise::log10(a)")     \
  X(Log1p,         log1p,          1, kFloats | kFunction,            "log_one_plus(a)")       \
  X(Sigmoid,       sigmoid,        1, kFloats | kFunction,            "sigmoid(a)")            \
  X(Erf,           erf,            1, kFloats | kFunction,            "error_function(a)")     \
  X(ErfInv,        erfinv,         1, kFloats | kFunction,            "inverse_error(a)")      \
  X(Sin,           sin,            1, kFloats | kFunction,            "sine(a)")               \
  X(Cos,           cos,            1, kFloats | kFunction,            "cosine(a)")             \
  X(Tan,           tan,            1, kFloats | kFunction,            "precise::tan(a)")       \
  X(Sinh,          sinh,           1, kFloats | kFunction,            "precise::sinh(a)")      \
  X(Cosh,          cosh,           1, kFloats | kFunction,            "precise::cosh(a)")      \
  X(Tanh,          tanh,           1, kFloats | kFunction,            "precise::tanh(a)")      \
  X(ArcSin,        arcsin,         1, kFloats | kFunction,            "precise::asin(a)")      \
  X(ArcCos,        arccos,         1, kFloats | kFunction,            "precise::acos(a)")      \
  X(ArcTan,        arctan,         1, kFloats | kFunction,            "precise::atan(a)")      \
  X(ArcSinh,       arcsinh,        1, kFloats | kFunction,            "precise::asinh(a)")     \
  X(ArcCosh,       arccosh,        1, kFloats | kFunction,            "precise::acosh(a)")     \
  X(ArcTanh,       arctanh,        1, kFloats | kFunction,            "precise::atanh(a)")     \
  X(Add,           add,            2, kNumbers,                       "plus(a, b)")            \
  X(Subtract,      subtract,       2, kNumbers,                       "minus(a, b)")           \
  X(Multiply,      multiply,       2, kNumbers,                       "times(a, b)")           \
  X(Divide,        divide,         2, kFloats | kCostly,              "divide(a, b)")          \
  X(FloorDivide,   floor_divide,   2, kNumbers | kCostly | kDivides,  "floor_divide(a, b)")    \
  X(Remainder,     remainder,      2, kNumbers | kCostly | kDivides,  "floor_remainder(a, b)") \
  X(Power,         power,          2, kNumbers | kFunction,           "power(a, b)")           \
  X(ArcTan2,       arctan2,        2, kFloats | kFunction,            "angle(a, b)")           \
  X(LogAddExp,     logaddexp,      2, kFloats | kFunction,            "log_add_exp(a, b)")     \
  X(Maximum,       maximum,        2, kNumbers | kExact,              "maximum(a, b)")         \
  X(Minimum,       minimum,        2, kNumbers | kExact,              "minimum(a, b)")         \
  X(Equal,         equal,          2, kNumbers | kCompares,           "a == b")                \
  X(NotEqual,      not_equal,      2, kNumbers | kCompares,           "a != b")                \
  X(Less,          less,           2, kNumbers | kCompares,           "a < b")                 \
  X(LessEqual,     less_equal,     2, kNumbers | kCompares,           "a <= b")                \
  X(Greater,       greater,        2, kNumbers | kCompares,           "a > b")                 \
  X(GreaterEqual,  greater_equal,  2, kNumbers | kCompares,           "a >= b")                \
  X(LogicalAnd,    logical_and,    2, kIntegers,                      "a & b")                 \
  X(LogicalOr,     logical_or,     2, kIntegers,                      "a | b")                 \
  X(BitwiseAnd,    bitwise_and,    2, kIntegers | kBitwise,           "a & b")                 \
  X(BitwiseOr,     bitwise_or,     2, kIntegers | kBitwise,           "a | b")                 \
  X(BitwiseXor,    bitwise_xor,    2, kIntegers | kBitwise,           "a ^ b")                 \
  X(LeftShift,     left_shift,     2, kIntegers | kBitwise,           "shift_left(a, b)")      \
  X(RightShift,    right_shift,    2, kIntegers | kBitwise,           "shift_right(a, b)")     \
  X(Select,        where,          3, kNumbers | kExact,              "a != 0 ? b : c")

// Ops that MLX has no primitive for, on U64 only. MultiplyHigh is the upper half of the product.
// The others take a U64 as two halves. Threefry hashes its second operand with the key in its first.
#define STRIDED_OWN_OPS(X)                                                                     \
  X(MultiplyHigh,    multiply_high,    2, kIntegers,                  "multiply_high(a, b)")   \
  X(UpperHalf,       upper_half,       1, kIntegers,                  "a >> 32")               \
  X(JoinHalves,      join_halves,      2, kIntegers,                  "a | b << 32")           \
  X(ComplexMultiply, complex_multiply, 2, kIntegers,                  "complex_times(a, b)")   \
  X(Threefry,        threefry,         2, kIntegers | kCostly,        "threefry(a, b)")
// clang-format on

#define STRIDED_OPS(X) STRIDED_MLX_OPS(X) STRIDED_OWN_OPS(X)

enum class Op : uint8_t {
#define STRIDED_ENUMERATOR(op, ...) op,
  STRIDED_OPS(STRIDED_ENUMERATOR)
#undef STRIDED_ENUMERATOR
};

// For the op of an update that combines nothing.
inline constexpr Op kAssign{};

struct OpInfo {
  std::string_view name;
  int arity;
  unsigned traits;
  std::string_view msl;

  [[nodiscard]] constexpr bool has(OpTraits trait) const { return (traits & trait) != 0; }
  [[nodiscard]] constexpr bool accepts(Type type) const {
    return !is_half(type) && has(is_integer(type) ? kIntegers : kFloats);
  }
};

inline constexpr std::array kOpTable{
#define STRIDED_ROW(op, name, arity, traits, msl) OpInfo{#name, arity, traits, msl},
    STRIDED_OPS(STRIDED_ROW)
#undef STRIDED_ROW
};

constexpr const OpInfo& info(Op op) { return kOpTable[static_cast<int>(op)]; }
constexpr bool is_in_mlx(Op op) { return op < Op::MultiplyHigh; }

}  // namespace strided
