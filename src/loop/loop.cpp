#include "loop/loop.h"

#include <algorithm>

namespace strided {

bool Loop::varies_within_row(const Operand& operand) const {
  return std::any_of(operand.strides_bytes.begin() + kept_rank, operand.strides_bytes.end(),
                     [](int64_t stride) { return stride != 0; });
}

int64_t items_in(const Dims& box, const Operand& operand) {
  int64_t count = 1;
  for (size_t axis = 0; axis < box.size(); ++axis) {
    if (operand.strides_bytes[axis] != 0) count *= box[axis];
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
    return std::ranges::count(loads, store.buffer, &Operand::buffer) > 0;
  });
}

Span span_of(const Operand& operand, const Dims& extents) {
  Span span{operand.offset_bytes, operand.offset_bytes + item_bytes(operand.type)};
  for (size_t axis = 0; axis < extents.size(); ++axis) {
    const int64_t reach = operand.strides_bytes[axis] * (extents[axis] - 1);
    (reach < 0 ? span.begin : span.end) += reach;
  }
  return span;
}

Schedule schedule(const Loop& loop) {
  Schedule result;
  for (const Step& step : loop.body.steps) {
    int pass = 0;
    bool per_element =
        step.kind == StepKind::Load && loop.varies_within_row(loop.loads[step.args[0]]);
    for (int arg = 0; arg < step.arity(); ++arg) {
      pass = std::max(pass, result.pass[step.args[arg]]);
      per_element = per_element || result.per_element[step.args[arg]];
    }
    const bool folds = step.kind == StepKind::Reduce;
    result.pass.push_back(pass + (folds ? 1 : 0));
    result.per_element.push_back(per_element && !folds);
    result.passes = std::max(result.passes, result.pass.back());
  }
  for (size_t i = 0; i < loop.stores.size(); ++i) {
    if (loop.body.reduces() && !loop.varies_within_row(loop.stores[i])) continue;
    result.store_pass =
        std::max({result.store_pass, result.passes, result.pass[loop.body.results[i]] + 1});
  }
  return result;
}

}  // namespace strided
