// Complex arithmetic, written as steps on pairs of F32 values. Branch cuts and signed zeros are
// C's.
#pragma once

#include "ir/body.h"

namespace strided {

// The steps of the real and the imaginary part.
using Pair = std::array<int, 2>;

// Whether `complex_map` or `complex_compare` has the op.
constexpr bool has_complex_form(Op op) {
  constexpr std::array kRealOnly{Op::Ceil,   Op::Floor,       Op::Expm1,     Op::Sigmoid, Op::Erf,
                                 Op::ErfInv, Op::FloorDivide, Op::Remainder, Op::ArcTan2};
  return info(op).has(kFloats) && std::ranges::count(kRealOnly, op) == 0;
}

// Unary ops ignore `b`.
Pair complex_map(Body& body, Op op, Pair a, Pair b);
// By the real parts, and then by the imaginary ones, as in MLX and NumPy.
int complex_compare(Body& body, Op op, Pair a, Pair b);

// A U64 as its lower and upper half, each of a type of 4 bytes.
Pair unpack(Body& body, int bits, Type type);
int pack(Body& body, Pair halves);

}  // namespace strided
