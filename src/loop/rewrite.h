// Turns one loop into others that compute the same.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

#include "loop/loop.h"

namespace strided {

// Appends steps to a loop's body, and returns their numbers.
class Editor {
 public:
  explicit Editor(Loop& loop) : loop_(loop) {}
  int load(const Operand& operand);
  int gather(const Operand& operand, int offset);
  int constant(Type type, uint64_t bits) { return loop_.body.add_constant(type, bits); }
  int apply(Op op, int a, int b = 0, int c = 0) { return loop_.body.add_map(op, a, b, c); }
  int fold(Op op, int value) { return fold(op, value, type_of(value)); }
  int fold(Op op, int value, Type total) {
    return loop_.body.add({StepKind::Reduce, total, op, {value}});
  }
  // `kind` is Cast or Bitcast.
  int convert(StepKind kind, int value, Type type) { return loop_.body.convert(kind, value, type); }
  [[nodiscard]] Type type_of(int value) const { return loop_.body.steps[value].type; }

 private:
  Loop& loop_;
};

// Gets a step's number, and the new numbers of the steps before it. It may return a step to stand
// in.
using Replacement = std::function<std::optional<int>(int, const std::vector<int>&, Editor&)>;
// The loop with some steps replaced, and without the steps and loads that no store needs.
Loop rewrite(const Loop& loop, const Replacement& replacement = {});

// The loop with only its stores for each element, or only those for each row.
Loop with_stores(Loop loop, bool for_each_element);

// Rows this short are quicker written out as a map (`layouts`, Emerald Rapids;
// benchmarks/reductions.py, H100).
inline constexpr int64_t kMaxUnrolledRow = 4;

// The loop as a map with loads and stores for each item of a row. Nothing if that passes the
// limits of a body, or if the loop is in place or scans.
std::optional<Loop> unroll_rows(const Loop& loop);

// Items [first, first + count) of a loop with one axis.
Loop cut(Loop loop, int64_t first, int64_t count);

}  // namespace strided
