#include "loop/rewrite.h"

#include <algorithm>

#include "loop/simplify.h"

namespace strided {
namespace {

Step load_step(Loop& loop, const Operand& operand) {
  return {StepKind::Load, operand.type, {}, {find_or_add(loop.loads, operand)}};
}

Step gather_step(Loop& loop, const Operand& operand, int offset) {
  for (const Step& step : loop.body.steps) {
    if (step.kind == StepKind::Gather && step.args[0] == offset &&
        loop.loads[*step.load()] == operand)
      return step;
  }
  loop.loads.push_back(operand);
  return {StepKind::Gather, operand.type, {}, {offset, static_cast<int>(loop.loads.size()) - 1}};
}

Operand at_item(Operand operand, const Loop& loop, int64_t item) {
  for (int axis = loop.rank() - 1; axis >= loop.kept_rank; --axis) {
    operand.offset_bytes += item % loop.extents[axis] * operand.strides_bytes[axis];
    item /= loop.extents[axis];
  }
  operand.strides_bytes.resize(loop.kept_rank);
  if (operand.jumps) operand.jumps->distances.resize(loop.kept_rank);
  return operand;
}

}  // namespace

int Editor::load(const Operand& operand) { return loop_.body.add(load_step(loop_, operand)); }

int Editor::gather(const Operand& operand, int offset) {
  return loop_.body.add(gather_step(loop_, operand, offset));
}

Loop rewrite(const Loop& loop, const Replacement& replacement) {
  const std::vector<bool> needed = loop.body.needed_by(loop.body.results, true);
  Loop result = loop;
  result.body.steps.clear();
  result.loads.clear();
  Editor editor(result);
  std::vector<int> renamed;
  for (int i = 0; i < std::ssize(loop.body.steps); ++i) {
    const Step step = loop.body.steps[i].renumbered(renamed);
    std::optional<int> value = needed[i] ? std::nullopt : std::optional(-1);
    if (!value && replacement) value = replacement(i, renamed, editor);
    if (!value && step.kind == StepKind::Load) value = editor.load(loop.loads[step.args[0]]);
    if (!value && step.kind == StepKind::Gather)
      value = editor.gather(loop.loads[*step.load()], step.args[0]);
    renamed.push_back(value ? *value : result.body.add(step));
  }
  for (int& step : result.body.results) step = renamed[step];
  return replacement ? rewrite(result) : result;
}

Loop with_stores(Loop loop, bool for_each_element) {
  for (auto i = std::ssize(loop.stores) - 1; i >= 0; --i) {
    if (loop.varies_within_row(loop.stores[i]) == for_each_element) continue;
    loop.stores.erase(loop.stores.begin() + i);
    loop.body.results.erase(loop.body.results.begin() + i);
  }
  return loop;
}

std::optional<Loop> unroll_rows(const Loop& loop) {
  const int64_t length = loop.reduced_size();
  if (length > kMaxOperands || loop.is_in_place() || loop.body.first_scan() != nullptr)
    return std::nullopt;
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
      if (step.kind == StepKind::Gather)
        copy = gather_step(map, at_item(loop.loads[*step.load()], loop, item), copy.args[0]);
      if (step.kind != StepKind::Reduce) {
        values.push_back(map.body.add(copy));
      } else {
        values.push_back(
            item == 0 ? copy.args[0]
                      : map.body.add(
                            {StepKind::Map, step.type, step.op, {values.back(), copy.args[0], 1}}));
      }
    }
    if (step.kind == StepKind::Reduce) {
      // A fold starts from 0, which makes a sum of negative zeros positive.
      const bool adds_zero = step.op == Op::Add && !is_integer(step.type);
      const int total = values.back();
      values.assign(
          length, adds_zero ? map.body.add_map(Op::Add, total, map.body.add_constant(step.type, 0))
                            : total);
    }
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
