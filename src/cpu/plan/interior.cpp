#include "cpu/plan/interior.h"

#include <algorithm>
#include <limits>
#include <optional>

#include "cpu/plan/units.h"
#include "loop/rewrite.h"
#include "loop/simplify.h"

namespace strided::cpu {
namespace {

// A smaller loop takes less time than starting its edges does.
constexpr int64_t kMinItems = 1024;
// Values are followed only within this, so no sum of products of them overflows.
constexpr int64_t kLargest = int64_t{1} << 48;

// The coordinates [first, first + extents) of a loop.
struct Box {
  Dims first;
  Dims extents;
};

// An integer that is offset + sum(c[i] * strides[i]) at the coordinates c of a box.
struct Affine {
  int64_t offset;
  Dims strides;

  [[nodiscard]] bool is_constant() const {
    return std::ranges::count(strides, 0) == std::ssize(strides);
  }
  [[nodiscard]] Affine plus(const Affine& other, int64_t times) const {
    Affine sum{offset + other.offset * times, strides};
    for (size_t i = 0; i < strides.size(); ++i) sum.strides[i] += other.strides[i] * times;
    return sum;
  }
  [[nodiscard]] int64_t highest(const Box& box) const {
    int64_t value = offset;
    for (size_t i = 0; i < strides.size(); ++i)
      value += strides[i] * (box.first[i] + (strides[i] > 0 ? box.extents[i] - 1 : 0));
    return value;
  }
};

// Finds the steps that are affine within a box.
class Analysis {
 public:
  // It shrinks the box where that makes one of the `wanted` steps affine.
  Analysis(const Loop& loop, const std::vector<bool>& wanted)
      : box{Dims(loop.rank()), loop.extents}, loop_(loop) {
    for (size_t i = 0; i < loop.body.steps.size(); ++i) {
      const Step& step = loop.body.steps[i];
      may_shrink_ = wanted[i];
      const std::optional<Affine> value = is_integer(step.type) ? value_of(step) : std::nullopt;
      values.push_back(value && fits(*value, step.type) ? value : std::nullopt);
    }
  }

  Box box;
  std::vector<std::optional<Affine>> values;  // of each step

 private:
  [[nodiscard]] Affine constant(int64_t value) const { return {value, Dims(loop_.rank())}; }
  [[nodiscard]] bool at_most(const Affine& a, const Affine& b) const {
    return a.plus(b, -1).highest(box) <= 0;
  }
  [[nodiscard]] int64_t magnitude(const Affine& value) const {
    double most = std::abs(static_cast<double>(value.offset));
    for (int i = 0; i < loop_.rank(); ++i)
      most +=
          std::abs(static_cast<double>(value.strides[i])) * static_cast<double>(loop_.extents[i]);
    return static_cast<int64_t>(std::min(most, static_cast<double>(kLargest)));
  }

  // Else the step wraps.
  [[nodiscard]] bool fits(const Affine& value, Type type) const {
    const int bits = std::min(8 * item_bytes(type) - (is_unsigned(type) ? 0 : 1), 62);
    const int64_t end = int64_t{1} << bits;
    return magnitude(value) < kLargest && at_most(value, constant(end - 1)) &&
           at_most(constant(is_unsigned(type) ? 0 : -end), value);
  }

  // Cuts off an end of one kept axis, if `a` is then at most `b` and half of the axis is left.
  bool make_at_most(const Affine& a, const Affine& b) {
    const Affine excess = a.plus(b, -1);
    int axis = -1;
    for (int i = 0; i < loop_.kept_rank; ++i) {
      if (excess.strides[i] == 0) continue;
      if (axis >= 0) return false;
      axis = i;
    }
    if (axis < 0 || !may_shrink_) return false;
    const int64_t cut = ceil_div(excess.highest(box), std::abs(excess.strides[axis]));
    if (2 * (box.extents[axis] - cut) < loop_.extents[axis]) return false;
    box.extents[axis] -= cut;
    if (excess.strides[axis] < 0) box.first[axis] += cut;
    return true;
  }

  // Whether `a` is at most `b` throughout the box, or nothing if the box has both cases.
  std::optional<bool> is_first_lower(const Affine& a, const Affine& b) {
    if (at_most(a, b)) return true;
    if (at_most(b, a)) return false;
    if (make_at_most(a, b)) return true;
    return make_at_most(b, a) ? std::optional(false) : std::nullopt;
  }

  std::optional<Affine> value_of(const Step& step) {
    if (step.kind == StepKind::Load && loop_.loads[*step.load()].buffer == kNoBuffer) {
      const Operand& position = loop_.loads[*step.load()];
      return Affine{position.offset_bytes, position.strides_bytes};
    }
    if (step.kind == StepKind::Constant)
      return constant(wrapped(loop_.body.constants[step.args[0]], step.type));
    if (step.kind != StepKind::Cast && step.kind != StepKind::Map) return std::nullopt;
    const std::optional<Affine>& a = values[step.args[0]];
    const std::optional<Affine>& b = values[step.args[step.arity() - 1]];
    if (!a || !b) return std::nullopt;
    if (step.kind == StepKind::Map) return apply(step.op, *a, *b);
    // A mask compares as unsigned, so that one test serves both edges.
    const int64_t turn = int64_t{1} << 32;
    return step.type == Type::U32 && at_most(*a, constant(-1)) ? a->plus(constant(turn), 1) : a;
  }

  std::optional<Affine> apply(Op op, const Affine& a, const Affine& b) {
    if (op == Op::Add || op == Op::Subtract) return a.plus(b, op == Op::Add ? 1 : -1);
    if (op == Op::Multiply && b.is_constant() && std::abs(b.offset) < kLargest / (magnitude(a) + 1))
      return constant(0).plus(a, b.offset);
    if (op == Op::Maximum || op == Op::Minimum) {
      if (const std::optional<bool> is_lower = is_first_lower(a, b))
        return *is_lower == (op == Op::Minimum) ? a : b;
    }
    if (op == Op::Less && at_most(b, a)) return constant(0);
    if (op == Op::Less && at_most(a, b.plus(constant(1), -1))) return constant(1);
    if (op == Op::LogicalAnd && a.is_constant() && b.is_constant())
      return constant(a.offset != 0 && b.offset != 0 ? 1 : 0);
    return std::nullopt;
  }

  static int64_t wrapped(uint64_t bits, Type type) {
    const int spare = 64 - 8 * item_bytes(type);
    return is_unsigned(type) ? static_cast<int64_t>(bits << spare >> spare)
                             : static_cast<int64_t>(bits << spare) >> spare;
  }

  const Loop& loop_;
  bool may_shrink_ = false;
};

Loop within(Loop loop, const Box& box) {
  for (int i = 0; i < loop.operand_count(); ++i) {
    Operand& operand = loop.operand(i);
    for (int axis = 0; axis < loop.rank(); ++axis)
      operand.offset_bytes += box.first[axis] * operand.strides_bytes[axis];
  }
  loop.extents = box.extents;
  return loop;
}

Loop with_plain_loads(const Loop& loop) {
  const Analysis known(loop, std::vector<bool>(loop.body.steps.size()));
  return rewrite(
      loop, [&](int number, const std::vector<int>& renamed, Editor& edit) -> std::optional<int> {
        const Step& step = loop.body.steps[number];
        const bool selects = step.kind == StepKind::Map && step.op == Op::Select;
        if (!selects && step.kind != StepKind::Gather) return std::nullopt;
        const std::optional<Affine>& value = known.values[step.args[0]];
        if (!value || (selects && !value->is_constant())) return std::nullopt;
        if (selects) return renamed[step.args[value->offset != 0 ? 1 : 2]];
        const Operand& source = loop.loads[*step.load()];
        const Affine address = value->plus({source.offset_bytes, source.strides_bytes}, 1);
        return edit.load({source.buffer, source.type, address.offset, address.strides});
      });
}

// The box in which every gather is a plain load, if there is one.
std::optional<Box> interior_of(const Loop& loop) {
  std::vector<int> offsets;
  for (const Step& step : loop.body.steps) {
    if (step.kind == StepKind::Gather) offsets.push_back(step.args[0]);
  }
  if (offsets.empty() || loop.stores[0].jumps) return std::nullopt;
  const Analysis found(loop, loop.body.needed_by(offsets, true));
  const auto is_affine = [&](int step) { return found.values[step].has_value(); };
  return std::ranges::all_of(offsets, is_affine) ? std::optional(found.box) : std::nullopt;
}

void add_pieces(const Loop& loop, bool unrolls_edges, std::vector<Loop>& pieces) {
  const std::optional<Box> interior = loop.size() >= kMinItems ? interior_of(loop) : std::nullopt;
  if (!interior) return pieces.push_back(loop);
  simplify(pieces.emplace_back(with_plain_loads(within(loop, *interior))));
  Box rest{Dims(loop.rank()), loop.extents};
  for (int axis = 0; axis < loop.kept_rank; ++axis) {
    const int64_t first = interior->first[axis];
    const int64_t end = first + interior->extents[axis];
    for (const Span& side : {Span{0, first}, Span{end, loop.extents[axis]}}) {
      if (side.begin == side.end) continue;
      rest.first[axis] = side.begin;
      rest.extents[axis] = side.end - side.begin;
      Loop edge = within(loop, rest);
      simplify(edge);
      // Each item of its windows is then inside the array or outside.
      add_pieces(unrolls_edges ? unroll_rows(edge).value_or(edge) : edge, false, pieces);
    }
    rest.first[axis] = first;
    rest.extents[axis] = end - first;
  }
}

}  // namespace

std::vector<Loop> with_edges_apart(const Loop& loop) {
  // A loop that might be in place is not written out, or a sum's bits would depend on that.
  const auto for_each_element = [&](const Operand& store) { return loop.varies_within_row(store); };
  std::vector<Loop> pieces;
  add_pieces(loop,
             loop.body.reduces() && loop.reduced_size() <= kMaxNarrowTerms &&
                 std::ranges::none_of(loop.stores, for_each_element),
             pieces);
  return pieces;
}

}  // namespace strided::cpu
