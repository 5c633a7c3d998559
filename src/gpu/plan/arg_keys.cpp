#include "gpu/plan/arg_keys.h"

#include "loop/rewrite.h"

namespace strided::gpu {
namespace {

constexpr uint32_t kAllOnes = 0xffffffff;
constexpr uint32_t kSignBit = 0x80000000;

struct ArgReduction {
  Op op;
  int item;
  int position;
};

// As Arithmetic::arg_reduce writes it. An 8-byte item leaves no room in a key for its position.
std::optional<ArgReduction> find_arg_reduction(const Body& body, int number) {
  const auto is = [&](int step, StepKind kind, Op op) {
    return body.steps[step].kind == kind && body.steps[step].op == op;
  };
  const auto args = [&](int step) { return body.steps[step].args; };
  if (!is(number, StepKind::Reduce, Op::Minimum) || body.steps[number].type != Type::U32 ||
      !is(args(number)[0], StepKind::Map, Op::Select))
    return std::nullopt;
  const auto [found, position, nowhere] = args(args(number)[0]);
  const bool finds_nan = is(found, StepKind::Map, Op::LogicalOr);
  const int equal = finds_nan ? args(found)[0] : found;
  if (body.steps[nowhere].kind != StepKind::Constant ||
      body.constants[args(nowhere)[0]] != kAllOnes || !is(equal, StepKind::Map, Op::Equal))
    return std::nullopt;
  const int item = args(equal)[0];
  const Step& extreme = body.steps[args(equal)[1]];
  if (extreme.kind != StepKind::Reduce || !info(extreme.op).has(kExact) ||
      extreme.args[0] != item || item_bytes(extreme.type) == 8)
    return std::nullopt;
  const int other = finds_nan ? args(found)[1] : found;
  const bool tests_item =
      is(other, StepKind::Map, Op::NotEqual) && args(other)[0] == item && args(other)[1] == item;
  if (finds_nan ? !tests_item : !is_integer(extreme.type)) return std::nullopt;
  return ArgReduction{extreme.op, item, position};
}

// A U32 that is largest for the item that `op` picks: NaN first, and -0 equal to 0.
int order_key(Editor& edit, Op op, int item) {
  const auto bits_of = [&](int value, Type type) {
    return edit.convert(StepKind::Bitcast, value, type);
  };
  const Type type = edit.type_of(item);
  int key = 0;
  if (type == Type::F32) {
    const int bits = bits_of(edit.apply(Op::Add, item, edit.constant(Type::F32, 0)), Type::I32);
    const int sign = edit.apply(Op::RightShift, bits, edit.constant(Type::I32, 31));
    const int flipped =
        edit.apply(Op::BitwiseOr, bits_of(sign, Type::U32), edit.constant(Type::U32, kSignBit));
    key = edit.apply(Op::BitwiseXor, bits_of(bits, Type::U32), flipped);
  } else if (is_unsigned(type)) {
    key = edit.convert(StepKind::Cast, item, Type::U32);
  } else {
    const int wide = bits_of(edit.convert(StepKind::Cast, item, Type::I32), Type::U32);
    key = edit.apply(Op::BitwiseXor, wide, edit.constant(Type::U32, kSignBit));
  }
  if (op == Op::Minimum) key = edit.apply(Op::BitwiseInvert, key);
  if (type != Type::F32) return key;
  const int is_nan = edit.apply(Op::NotEqual, item, item);
  return edit.apply(Op::Select, is_nan, edit.constant(Type::U32, kAllOnes), key);
}

}  // namespace

Loop with_arg_keys(const Loop& loop) {
  bool has_any = false;
  for (int step = 0; step < std::ssize(loop.body.steps); ++step)
    has_any = has_any || find_arg_reduction(loop.body, step);
  if (!has_any) return loop;
  return rewrite(
      loop, [&](int step, const std::vector<int>& renamed, Editor& edit) -> std::optional<int> {
        const std::optional<ArgReduction> found = find_arg_reduction(loop.body, step);
        if (!found) return std::nullopt;
        const auto widened = [&](int value) {
          return edit.convert(StepKind::Cast, value, Type::U64);
        };
        const int key = widened(order_key(edit, found->op, renamed[found->item]));
        const int upper = edit.apply(Op::LeftShift, key, edit.constant(Type::U64, 32));
        // The inverted position fills the lower half, so that the first of equal items wins.
        const int lower = widened(edit.apply(Op::BitwiseInvert, renamed[found->position]));
        const int best = edit.fold(Op::Maximum, edit.apply(Op::BitwiseOr, upper, lower));
        return edit.apply(Op::BitwiseInvert, edit.convert(StepKind::Cast, best, Type::U32));
      });
}

}  // namespace strided::gpu
