// A naive interpreter of loops, which shares no arithmetic with the back end.
#pragma once

#include <array>
#include <cstdint>

#include "harness.h"

namespace strided::test {

// An item of any type, in the low bytes.
using Bits = uint64_t;

double to_double(Bits bits, Type type);
Bits from_double(double value, Type type);  // for a float type, rounded to nearest even

// A float op, in float64. ErfInv is found by bisection.
double apply_float(Op op, double a, double b);
// A Cast, Bitcast or Map step, whose last operand has type `operand`.
Bits apply_step(const Step& step, Type operand, const std::array<Bits, 3>& args);

// The buffers after the loop.
std::vector<Buffer> interpret(const Case& test);

// Requires equal buffers, but takes any two NaNs in a store as equal.
void require_same(const Case& test, std::vector<Buffer> got, const std::vector<Buffer>& wanted);

}  // namespace strided::test
