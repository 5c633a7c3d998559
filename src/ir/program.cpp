#include "ir/program.h"

#include <algorithm>

namespace strided {

AxisSet Place::axes() const {
  AxisSet axes = 0;
  for (size_t axis = 0; axis < moves.size(); ++axis) {
    if (moves[axis].step != 0) axes |= AxisSet{1} << axis;
  }
  for (const Jump& jump : jumps) axes |= jump.along;
  return axes;
}

void Place::pin(int axis) {
  start[axis] = 0;
  for (Move& move : moves) {
    if (move.axis == axis) move = {};
  }
  std::erase_if(jumps, [axis](const Jump& jump) { return jump.axis == axis; });
}

int Part::add_load(const Load& load) {
  return body.add({StepKind::Load, load.type, {}, {find_or_add(loads, load)}});
}

bool Part::has_jumps() const {
  return scatter ||
         std::ranges::any_of(loads, [](const Load& load) { return !load.place.jumps.empty(); });
}

// A GPU must be able to split any row. Each fold then loads its partial results, and stores its
// own. Binding makes each jump a cast, a stride and a product, and adds up those of one operand.
bool Part::fits() const {
  constexpr size_t kStepsOfJump = 3;
  std::vector<std::pair<int, Place::Jump>> products;
  size_t sums = 0;
  const auto count = [&](int input, const Place& place) {
    for (const Place::Jump& jump : place.jumps) find_or_add(products, {input, jump});
    sums += place.jumps.size();
  };
  for (const Load& load : loads) count(load.input, load.place);
  for (const Place& store : stores) count(kResult, store);
  const size_t folds = std::ranges::count(body.steps, StepKind::Reduce, &Step::kind);
  return loads.size() + stores.size() + 2 * folds <= kMaxOperands &&
         body.steps.size() + kStepsOfJump * (products.size() + (scatter ? 1 : 0)) + sums <=
             kMaxSteps;
}

}  // namespace strided
