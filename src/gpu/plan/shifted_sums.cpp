#include "gpu/plan/shifted_sums.h"

#include <algorithm>

namespace strided::gpu {

std::optional<ShiftedSum> shifted_sum_at(const Loop& loop, int step) {
  const std::vector<Step>& steps = loop.body.steps;
  const auto is = [&](int number, StepKind kind, Op op) {
    return steps[number].kind == kind && steps[number].op == op && steps[number].type == Type::F32;
  };
  if (!is(step, StepKind::Reduce, Op::Add)) return std::nullopt;
  const int term = steps[step].args[0];
  const Op op = steps[term].op;
  const bool is_mapped = is(term, StepKind::Map, Op::Exp) || is(term, StepKind::Map, Op::Square);
  const int difference = is_mapped ? steps[term].args[0] : term;
  if (!is(difference, StepKind::Map, Op::Subtract)) return std::nullopt;
  const int item = steps[difference].args[0];
  const int centre = steps[difference].args[1];
  const Step wanted{StepKind::Reduce, Type::F32, op == Op::Exp ? Op::Maximum : Op::Add, {item}};
  const auto first = static_cast<int>(std::ranges::find(steps, wanted) - steps.begin());
  const Schedule when = schedule(loop);
  if (first > centre || when.per_element[centre] || when.pass[centre] != when.pass[first] ||
      (op == Op::Exp && centre != first))
    return std::nullopt;
  return ShiftedSum{first, step, item, centre, op};
}

std::optional<Loop> with_shifted_sums(const Loop& loop) {
  Loop marked = loop;
  std::vector<Step>& steps = marked.body.steps;
  for (int step = 0; step < std::ssize(steps); ++step) {
    const std::optional<ShiftedSum> found = shifted_sum_at(marked, step);
    if (!found) continue;
    // All of a pass's centres are computed before any of its shifted sums is known.
    const std::vector<bool> needed = marked.body.needed_by({found->centre}, false);
    bool is_free = true;
    for (int i = 0; i < step; ++i) is_free = is_free && !(needed[i] && steps[i].is_shifted());
    if (is_free) steps[step].args[1] = 1;
  }
  return steps == loop.body.steps ? std::nullopt : std::optional(std::move(marked));
}

}  // namespace strided::gpu
