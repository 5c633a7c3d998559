#include "loop/bind_part.h"

#include <algorithm>
#include <limits>
#include <map>
#include <numeric>

#include "loop/rewrite.h"
#include "loop/simplify.h"

namespace strided {
namespace {

Operand bind_in_units(const Place& place, const Layout& layout, Type type, int64_t unit_bytes) {
  Operand operand{layout.buffer, type, layout.offset_bytes, {}};
  for (size_t axis = 0; axis < place.start.size(); ++axis) {
    operand.offset_bytes += place.start[axis] * layout.strides[axis] * unit_bytes;
  }
  for (const auto [axis, step] : place.moves) {
    operand.strides_bytes.push_back(step == 0 ? 0 : step * layout.strides[axis] * unit_bytes);
  }
  for (const Place::Jump& jump : place.jumps) {
    const int64_t stride = jump.step * layout.strides[jump.axis] * unit_bytes;
    if (stride == 0) continue;
    Jumps& jumps =
        operand.jumps ? *operand.jumps : operand.jumps.emplace(Jumps{Dims(place.moves.size())});
    (stride < 0 ? jumps.reach.lowest : jumps.reach.highest) += stride * (jump.extent - 1);
    jumps.alignment = std::gcd(jumps.alignment, stride);
    for (int axis = 0; axis < std::ssize(place.moves); ++axis) {
      int64_t& distance = jumps.distances[axis];
      if (has_axis(jump.along, axis) && (distance == 0 || std::abs(stride) < distance))
        distance = std::abs(stride);
    }
  }
  return operand;
}

Operand bind_place(const Place& place, const Layout& layout, Type type) {
  return bind_in_units(place, layout, type, item_bytes(type));
}

// Copies a part's steps, with those that turn its jumps into bytes.
class JumpBinder {
 public:
  explicit JumpBinder(Loop& loop) : loop_(loop), editor_(loop) {}

  void add_step(const Step& step) { renamed_.push_back(loop_.body.add(step.renumbered(renamed_))); }

  void add_load(const Operand& operand, const Place& place, const Layout& layout) {
    renamed_.push_back(operand.jumps ? editor_.gather(operand, offset(operand, place, layout))
                                     : editor_.load(operand));
  }

  void add_results(const Part& part, const Layout& result) {
    for (const int step : part.body.results) loop_.body.results.push_back(renamed_[step]);
    if (!part.scatter) return;
    int& value = loop_.body.results[0];
    const Type type = editor_.type_of(value);
    const int bytes = offset(bind_place(part.stores[0], result, type), part.stores[0], result);
    value = loop_.body.add({StepKind::Scatter,
                            type,
                            part.scatter->op,
                            {bytes, value, renamed_[part.scatter->condition]}});
  }

 private:
  int constant(Type type, int64_t value) {
    const auto [entry, is_new] = constants_.try_emplace({type, value});
    if (is_new)
      entry->second =
          editor_.constant(type, type == Type::I64 ? value : static_cast<uint32_t>(value));
    return entry->second;
  }

  int offset(const Operand& operand, const Place& place, const Layout& layout) {
    if (!operand.jumps) return constant(Type::I32, 0);
    const auto [lowest, highest] = operand.jumps->reach;
    const Type type =
        highest - lowest <= std::numeric_limits<int32_t>::max() ? Type::I32 : Type::I64;
    std::optional<int> total;
    for (const Place::Jump& jump : place.jumps) {
      const int64_t stride = jump.step * layout.strides[jump.axis] * item_bytes(operand.type);
      if (stride == 0) continue;
      const int term =
          editor_.apply(Op::Multiply, editor_.convert(StepKind::Cast, renamed_[jump.value], type),
                        constant(type, stride));
      total = total ? editor_.apply(Op::Add, *total, term) : term;
    }
    return *total;
  }

  Loop& loop_;
  Editor editor_;
  std::vector<int> renamed_;
  std::map<std::pair<Type, int64_t>, int> constants_;
};

}  // namespace

Loop bind_loads(const Part& part, const std::vector<Layout>& inputs, const Layout& result) {
  const Layout coordinates{.buffer = kNoBuffer, .strides = {1}};
  const auto layout_of = [&](const Load& load) -> const Layout& {
    return load.input == kCoordinate ? coordinates
           : load.input == kResult   ? result
                                     : inputs[load.input];
  };
  Loop loop{.extents = part.extents, .body = part.body};
  for (const Load& load : part.loads) {
    const int unit_bytes = load.input == kCoordinate ? 1 : item_bytes(load.type);
    loop.loads.push_back(bind_in_units(load.place, layout_of(load), load.type, unit_bytes));
  }
  if (!part.has_jumps() && std::ranges::count(part.loads, kCoordinate, &Load::input) == 0) {
    // A step that folds to a constant leaves its operands unused.
    const std::vector<bool> needed = loop.body.needed_by(loop.body.results, true);
    return std::ranges::count(needed, false) == 0 ? loop : rewrite(loop);
  }

  Loop indexed{.extents = part.extents, .body = {.constants = part.body.constants}};
  JumpBinder binder(indexed);
  for (const Step& step : part.body.steps) {
    if (step.kind != StepKind::Load) {
      binder.add_step(step);
      continue;
    }
    const Load& load = part.loads[step.args[0]];
    binder.add_load(loop.loads[step.args[0]], load.place, layout_of(load));
  }
  binder.add_results(part, result);
  return rewrite(indexed);  // an index into a broadcast is not needed
}

void bind_stores(Loop& loop, const Part& part, const std::vector<Layout>& layouts) {
  for (size_t i = 0; i < part.stores.size(); ++i) {
    const Type type = loop.body.steps[loop.body.results[i]].type;
    loop.stores.push_back(bind_place(part.stores[i], layouts[i % layouts.size()], type));
  }
  if (Operand& store = loop.stores[0]; part.scatter) {
    Jumps& jumps = store.jumps ? *store.jumps : store.jumps.emplace(Jumps{Dims(loop.rank())});
    jumps.collides = part.scatter->collides;
    // Every update is stored, even if all land on one item.
    for (int axis = 0; axis < loop.rank(); ++axis) {
      if (!store.moves_along(axis)) jumps.distances[axis] = item_bytes(store.type);
    }
  }
  std::vector<int> axes(loop.rank());
  std::iota(axes.begin(), axes.end(), 0);
  const auto reduced = std::ranges::stable_partition(axes, [&](int a) { return !part.reduced[a]; });
  select_axes(loop, axes);
  // A reduction that only a mask or an index needed may be gone.
  loop.kept_rank =
      loop.body.reduces() ? static_cast<int>(reduced.begin() - axes.begin()) : loop.rank();
  // A result that stays broadcast is computed once.
  for (int axis = 0; axis < loop.kept_rank; ++axis) {
    if (!loop.stores[0].moves_along(axis)) loop.extents[axis] = 1;
  }
  simplify(loop);
}

}  // namespace strided
