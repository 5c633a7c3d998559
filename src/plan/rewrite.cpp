#include "plan/rewrite.h"

#include <algorithm>
#include <utility>

#include "plan/simplify.h"

namespace strided {
namespace {

Step load_step(Loop& loop, const Operand& operand) {
  const auto position = std::ranges::find(loop.loads, operand) - loop.loads.begin();
  if (position == std::ssize(loop.loads)) loop.loads.push_back(operand);
  return {StepKind::Load, operand.type, {}, {static_cast<int>(position)}};
}

Operand at_item(Operand operand, const Loop& loop, int64_t item) {
  for (int axis = loop.rank() - 1; axis >= loop.kept_rank; --axis) {
    operand.offset_bytes += item % loop.extents[axis] * operand.strides_bytes[axis];
    item /= loop.extents[axis];
  }
  operand.strides_bytes.resize(loop.kept_rank);
  return operand;
}

}  // namespace

void prune(Loop& loop) {
  const std::vector<bool> needed = loop.body.needed_by(loop.body.results, true);
  const std::vector<Step> steps = std::exchange(loop.body.steps, {});
  const std::vector<Operand> loads = std::exchange(loop.loads, {});
  std::vector<int> renamed(steps.size());
  for (size_t i = 0; i < steps.size(); ++i) {
    if (!needed[i]) continue;
    Step step = steps[i];
    for (int arg = 0; arg < step.arity(); ++arg) step.args[arg] = renamed[step.args[arg]];
    renamed[i] =
        loop.body.add(step.kind == StepKind::Load ? load_step(loop, loads[step.args[0]]) : step);
  }
  for (int& result : loop.body.results) result = renamed[result];
}

void load_instead(Loop& loop, int step, const Operand& operand) {
  loop.body.steps[step] = load_step(loop, operand);
}

void fold_instead(Loop& loop, int step, const Operand& operand) {
  std::vector<Step>& steps = loop.body.steps;
  for (Step& other : steps) {
    for (int arg = 0; arg < other.arity(); ++arg)
      other.args[arg] += other.args[arg] >= step ? 1 : 0;
  }
  for (int& result : loop.body.results) result += result >= step ? 1 : 0;
  steps[step].args[0] = step;
  steps.insert(steps.begin() + step, load_step(loop, operand));
}

std::optional<Loop> unroll_rows(const Loop& loop) {
  const int64_t length = loop.reduced_size();
  if (length > kMaxOperands) return std::nullopt;
  Loop map{.extents = Dims(loop.extents.begin(), loop.extents.begin() + loop.kept_rank),
           .kept_rank = loop.kept_rank};
  map.body.constants = loop.body.constants;
  // Steps that are the same for every item are merged as they are added.
  std::vector<std::vector<int>> copies;
  for (const Step& step : loop.body.steps) {
    std::vector<int> values;
    for (int64_t item = 0; item < length; ++item) {
      Step copy = step;
      for (int arg = 0; arg < step.arity(); ++arg) copy.args[arg] = copies[step.args[arg]][item];
      if (step.kind == StepKind::Load)
        copy = load_step(map, at_item(loop.loads[step.args[0]], loop, item));
      if (step.kind != StepKind::Reduce) {
        values.push_back(map.body.add(copy));
      } else {
        values.push_back(
            item == 0
                ? copy.args[0]
                : map.body.add({StepKind::Map, step.type, step.op, {values.back(), copy.args[0]}}));
      }
    }
    if (step.kind == StepKind::Reduce) values.assign(length, int{values.back()});
    copies.push_back(std::move(values));
  }
  for (size_t i = 0; i < loop.stores.size(); ++i) {
    for (int64_t item = 0; item < (loop.varies_within_row(loop.stores[i]) ? length : 1); ++item) {
      map.stores.push_back(at_item(loop.stores[i], loop, item));
      map.body.results.push_back(copies[loop.body.results[i]][item]);
    }
  }
  if (map.operand_count() > kMaxOperands || map.body.steps.size() > kMaxSteps) return std::nullopt;
  simplify(map);
  return map;
}

Loop cut(Loop loop, int64_t first, int64_t count) {
  loop.extents[0] = count;
  for (int i = 0; i < loop.operand_count(); ++i) {
    loop.operand(i).offset_bytes += first * loop.operand(i).strides_bytes[0];
  }
  return loop;
}

}  // namespace strided
