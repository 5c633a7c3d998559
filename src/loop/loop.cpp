#include "loop/loop.h"

#include <algorithm>

namespace strided {

bool Loop::varies_within_row(const Operand& operand) const {
  for (int axis = kept_rank; axis < rank(); ++axis) {
    if (operand.moves_along(axis)) return true;
  }
  return false;
}

int64_t items_in(const Dims& box, const Operand& operand) {
  int64_t count = 1;
  for (int axis = 0; axis < std::ssize(box); ++axis) {
    if (operand.moves_along(axis)) count *= box[axis];
  }
  return count;
}

int64_t Loop::moved_bytes() const {
  int64_t total = 0;
  for (int i = 0; i < operand_count(); ++i) total += std::min(bytes(operand(i)), int64_t{1} << 53);
  return total;
}

bool Loop::is_in_place() const {
  return std::ranges::any_of(stores, [&](const Operand& store) {
    return store.jumps || std::ranges::count(loads, store.buffer, &Operand::buffer) > 0;
  });
}

bool Loop::is_indexed() const {
  for (int i = 0; i < operand_count(); ++i) {
    if (operand(i).jumps) return true;
  }
  return false;
}

Span span_of(const Operand& operand, const Dims& extents) {
  Span span{operand.offset_bytes, operand.offset_bytes + item_bytes(operand.type)};
  for (size_t axis = 0; axis < extents.size(); ++axis) {
    const int64_t reach = operand.strides_bytes[axis] * (extents[axis] - 1);
    (reach < 0 ? span.begin : span.end) += reach;
  }
  if (operand.jumps)
    span = {span.begin + operand.jumps->reach.lowest, span.end + operand.jumps->reach.highest};
  return span;
}

Schedule schedule(const Loop& loop) {
  Schedule result;
  for (const Step& step : loop.body.steps) {
    int pass = 0;
    bool per_element = step.load() ? loop.varies_within_row(loop.loads[*step.load()])
                                   : step.kind == StepKind::Scan;
    for (int arg = 0; arg < step.arity(); ++arg) {
      pass = std::max(pass, result.pass[step.args[arg]]);
      per_element = per_element || result.per_element[step.args[arg]];
    }
    const bool folds = step.kind == StepKind::Reduce;
    result.pass.push_back(pass + (folds && !step.is_shifted() ? 1 : 0));
    result.per_element.push_back(per_element && !folds);
    result.passes = std::max(result.passes, result.pass.back());
  }
  for (size_t i = 0; i < loop.stores.size(); ++i) {
    if (loop.has_rows() && !loop.varies_within_row(loop.stores[i])) continue;
    result.store_pass =
        std::max({result.store_pass, result.passes, result.pass[loop.body.results[i]] + 1});
  }
  return result;
}

std::vector<bool> steps_of_pass(const Loop& loop, const Schedule& when, int pass) {
  const Body& body = loop.body;
  std::vector<int> roots = pass == when.walks() ? body.results : std::vector<int>{};
  for (size_t i = 0; i < body.steps.size(); ++i) {
    if (body.steps[i].kind == StepKind::Reduce && when.pass[i] == pass)
      roots.push_back(body.steps[i].args[0]);
  }
  return body.needed_by(roots, false);
}

}  // namespace strided
