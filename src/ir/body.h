// The arithmetic of one kernel: typed steps, with no shapes and no memory.
#pragma once

#include <algorithm>
#include <array>
#include <concepts>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "ir/ops.h"
#include "ir/types.h"

namespace strided {

// Limits of one body. Metal binds at most 31 buffers, and one of them holds the arguments.
inline constexpr int kMaxOperands = 28;
inline constexpr int kMaxSteps = 256;

enum class StepKind : uint8_t {
  Load,      // args[0] numbers a load operand
  Constant,  // args[0] numbers a constant
  // These two are only in loops. Their args[0] is an I32 or an I64: the bytes by which the item
  // lies past where the operand's strides put it.
  Gather,  // args[1] numbers a load operand, which no other step has
  // A result. args[1] is stored, unless the U8 args[2] is 0. `op` joins it to the old item.
  Scatter,
  // A change of value, as C++ makes it. Half types convert only to and from F32 (to nearest
  // even). A float that the integer type cannot hold gives some value and never traps.
  Cast,
  Bitcast,  // the same bits as another type of the same size
  // `op` on operands of one type, never a half type. Select's first operand is a U8.
  Map,
  // Folds args[0] over all the reduced axes with `op`: Add or Multiply (types of 4 or 8 bytes),
  // Maximum or Minimum (no half types), or ComplexMultiply. The result has the operand's type.
  Reduce,
  // The fold so far, along the loop's one reduced axis, on a type of 4 or 8 bytes. `op` may also be
  // LogAddExp. If args[1] is 1 it starts from the end, as all of a body's scans then do. If args[2]
  // is 1 it leaves the item itself out.
  Scan,
};

struct Step {
  StepKind kind;
  Type type;  // of the result
  Op op{};
  std::array<int, 3> args{};  // earlier steps, unless the kind says otherwise

  [[nodiscard]] int arity() const;  // how many of args are steps
  // The load operand that it reads, if any.
  [[nodiscard]] std::optional<int> load() const;
  // The step in another body, where each earlier step `i` has the number `numbers[i]`.
  [[nodiscard]] Step renumbered(const std::vector<int>& numbers) const;
  [[nodiscard]] bool accumulates() const { return kind >= StepKind::Reduce; }
  // A sum that a GPU's planner has moved into the pass before its own (gpu/plan/shifted_sums.h).
  [[nodiscard]] bool is_shifted() const { return kind == StepKind::Reduce && args[1] != 0; }
  // Of a Maximum or a Minimum: a tie of 0 and -0 may give either. So may an unrolled fold's Map.
  [[nodiscard]] bool takes_either_zero() const {
    return kind == StepKind::Reduce || (kind == StepKind::Map && args[2] != 0);
  }
  // Of a Scan.
  [[nodiscard]] bool is_reversed() const { return args[1] != 0; }
  [[nodiscard]] bool is_exclusive() const { return args[2] != 0; }
  bool operator==(const Step&) const = default;
};

inline bool is_costly(const Step& step) {
  return step.kind >= StepKind::Map && info(step.op).has(kCostly);
}

// For one item. A step that is not costly counts 1.
inline int64_t work_of(const Step& step, int64_t costly_step_work) {
  constexpr int kCostlyStepsInHash = 5;
  if (!is_costly(step)) return 1;
  return costly_step_work * (step.op == Op::Threefry ? kCostlyStepsInHash : 1);
}

// The number of `item` in a list, which gains it unless an equal one is there.
template <typename T>
int find_or_add(std::vector<T>& list, const T& item) {
  const auto number = std::ranges::find(list, item) - list.begin();
  if (number == std::ssize(list)) list.push_back(item);
  return static_cast<int>(number);
}

struct Body {
  std::vector<Step> steps;
  std::vector<int> results;         // the step that each store operand writes
  std::vector<uint64_t> constants;  // bits, in the low bytes; never compiled into a kernel

  [[nodiscard]] bool reduces() const;  // or scans
  // Null if it has none.
  [[nodiscard]] const Step* first_scan() const;
  [[nodiscard]] int64_t work(int64_t costly_step_work) const;
  // Which steps `roots` need, if those that are `given` need none.
  template <std::predicate<int> Given>
  [[nodiscard]] std::vector<bool> needed_by(const std::vector<int>& roots, Given given) const {
    std::vector<bool> needed(steps.size());
    for (const int root : roots) needed[root] = true;
    for (auto i = static_cast<int>(steps.size()) - 1; i >= 0; --i) {
      if (!needed[i] || given(i)) continue;
      for (int arg = 0; arg < steps[i].arity(); ++arg) needed[steps[i].args[arg]] = true;
    }
    return needed;
  }
  // The operands of reductions count only if `through_reductions`.
  [[nodiscard]] std::vector<bool> needed_by(const std::vector<int>& roots,
                                            bool through_reductions) const {
    return needed_by(
        roots, [&](int i) { return steps[i].kind == StepKind::Reduce && !through_reductions; });
  }
  // Appends a step, unless an equal one is there, and returns its number.
  int add(const Step& step) { return find_or_add(steps, step); }
  int add_map(Op op, int a, int b = 0, int c = 0);
  // A Cast or a Bitcast, unless the value has the type already.
  int convert(StepKind kind, int value, Type type) {
    return steps[value].type == type ? value : add({kind, type, {}, {value}});
  }
  int add_constant(Type type, uint64_t bits);
  // The same, unless an equal one is there. For numbers of our own formulas.
  int shared_constant(Type type, uint64_t bits);
};

// The bits of the value that leaves a fold with `op` unchanged.
uint64_t identity_bits(Op op, Type type);

// Throws std::logic_error if a step breaks a rule of StepKind.
void check(const Body& body);

// For example "%2 = add.f32 %0 %1".
std::vector<std::string> describe_steps(const Body& body);

}  // namespace strided
