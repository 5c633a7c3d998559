#include "random_case.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>
#include <utility>

#include "loop/simplify.h"
#include "reference.h"

namespace strided::test {
namespace {

class CaseMaker {
 public:
  CaseMaker(std::mt19937_64& random, bool is_round) : random_(random), is_round_(is_round) {}

  Case make(int64_t items) && {
    const bool reduces = one_in(2);
    choose_extents(items);
    loop_.kept_rank = reduces ? below(loop_.rank() + 1) : loop_.rank();
    for (int count = 1 + below(one_in(20) ? 20 : 3); count > 0; --count) add_load();
    const int steps = below(one_in(20) ? 20 : 4);
    for (int i = 0; i < steps; ++i) add_map();
    for (int count = reduces ? 1 + below(3) : 0; count > 0; --count) {
      if (loop_.kept_rank + 1 == loop_.rank() && loop_.extents.back() > 1 && one_in(2)) add_scan();
      add_fold();
      if (one_in(2)) add_map();
    }
    if (one_in(2) && is_half(usual_type_)) newest_ = convert(last(), usual_type_);
    const bool stores_both = reduces && one_in(3);
    if (stores_both) {
      const int rows = last();
      newest_ = below(std::ssize(body_.steps));
      add_stores(false);
      newest_ = rows;
    }
    add_stores(stores_both || (reduces && one_in(2)));
    if (!reduces && one_in(4))
      test_.overrides.map_kind = one_in(2) ? KernelKind::Rows : KernelKind::Tiles;
    check(body_);
    simplify(loop_);
    return std::move(test_);
  }

 private:
  int below(int64_t limit) { return static_cast<int>(random_() % limit); }
  bool one_in(int count) { return below(count) == 0; }
  template <typename T>
  T any_of(std::initializer_list<T> choices) {
    return choices.begin()[below(std::ssize(choices))];
  }
  template <typename T>
  void shuffle(std::vector<T>& items) {
    for (auto i = std::ssize(items); i > 1; --i) std::swap(items[i - 1], items[below(i)]);
  }
  // Most real loops keep to one type, which opens paths of its own.
  Type any_type() { return one_in(3) ? static_cast<Type>(below(kTypeCount)) : usual_type_; }
  [[nodiscard]] int last() const { return newest_; }
  [[nodiscard]] Type type_of(int step) const { return body_.steps[step].type; }
  int add(const Step& step) { return newest_ = body_.add(step); }

  void choose_extents(int64_t items) {
    for (int left = one_in(30) ? 0 : 1 + below(one_in(10) ? 12 : 4); left > 0; --left) {
      int64_t extent = std::llround(std::pow(items, (50 + below(100)) / 100.0 / left));
      if (one_in(2)) extent = any_of({2, 3, 4, 5, 7, 8, 16, 17, 31, 32, 33, 64, 96, 128});
      extent = left == 1 ? items : std::clamp<int64_t>(extent, 1, items);
      if (is_round_) extent = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(extent)));
      loop_.extents.push_back(extent);
      items /= extent;
    }
    shuffle(loop_.extents);
  }

  // A view of a new buffer that moves along the axes in `moves`, with `pieces` spaced copies.
  std::vector<Operand> add_operands(Type type, const std::vector<bool>& moves, int pieces,
                                    bool may_overlap) {
    std::vector<int> order(loop_.rank());
    std::iota(order.rbegin(), order.rend(), 0);
    if (!one_in(3)) shuffle(order);
    order.insert(order.begin() + below(loop_.rank() + 1), -1);
    Operand operand{static_cast<int>(test_.buffers.size()), type, 0, Dims(loop_.rank())};
    const bool dense = is_round_ || one_in(2);
    int64_t stride = item_bytes(type);
    int64_t piece_stride = 0;
    for (const int axis : order) {
      if (axis < 0) {
        piece_stride = std::exchange(stride, stride * pieces);
      } else if (moves[axis]) {
        if (!dense && one_in(2 + loop_.rank())) stride *= 2 + below(2);
        operand.strides_bytes[axis] = !dense && one_in(5) ? -stride : stride;
        if (may_overlap && !dense && one_in(10)) continue;
        stride *= loop_.extents[axis] + (!dense && one_in(3) ? 1 : 0);
      }
    }
    const Span span = span_of(operand, loop_.extents);
    const int64_t lead = one_in(5) ? below(8) : 0;
    operand.offset_bytes = lead - span.begin;
    fill(test_.buffers.emplace_back(lead + span.end - span.begin + (pieces - 1) * piece_stride),
         lead, type);
    std::vector<Operand> operands(pieces, operand);
    for (int piece = 0; piece < pieces; ++piece)
      operands[piece].offset_bytes += piece * piece_stride;
    shuffle(operands);
    return operands;
  }

  void fill(Buffer& buffer, int64_t lead, Type type) {
    std::array<Bits, 256> palette{};
    for (Bits& bits : palette)
      bits = is_integer(type) ? random_() : from_double(below(2001) / 8.0 - 125, type);
    const int size = item_bytes(type);
    uint64_t draw = random_();
    for (int64_t at = lead; at + size <= std::ssize(buffer); at += size) {
      draw = draw * 6364136223846793005 + 1442695040888963407;
      std::memcpy(&buffer[at], &palette[draw >> 56], size);
    }
  }

  void add_load() {
    std::vector<bool> moves(loop_.rank(), true);
    const int style = loop_.loads.empty() && !one_in(10) ? 0 : below(6);
    for (int axis = 0; axis < loop_.rank(); ++axis) {
      moves[axis] =
          style < 3 || (style == 3 && one_in(2)) || (style == 4 && axis < loop_.kept_rank);
    }
    const bool counts = one_in(10);
    const Type type = counts ? Type::U32 : any_type();
    const int pieces = !counts && loop_.loads.size() < 3 && one_in(5) ? 2 + below(3) : 1;
    for (Operand& operand : add_operands(type, moves, pieces, true)) {
      if (counts) operand.buffer = kNoBuffer;
      loop_.loads.push_back(operand);
      const int before = body_.steps.empty() ? -1 : last();
      add({StepKind::Load, type, {}, {static_cast<int>(loop_.loads.size()) - 1}});
      if (before >= 0) combine(before, last());
    }
  }

  // A float becomes an integer through a comparison, since it may be out of range.
  int convert(int step, Type type) {
    if (type_of(step) == type) return step;
    if (is_half(type_of(step))) return convert(add({StepKind::Cast, Type::F32, {}, {step}}), type);
    if (is_half(type)) step = convert(step, Type::F32);
    if (!is_integer(type_of(step)) && is_integer(type)) {
      const int limit = body_.add_constant(type_of(step), from_double(3, type_of(step)));
      step = add({StepKind::Map, Type::U8, Op::Less, {step, limit}});
    }
    return type_of(step) == type ? step : add({StepKind::Cast, type, {}, {step}});
  }

  // The type that both can be computed in, with little lost.
  Type common_type(int a, int b) {
    const Type type =
        is_integer(type_of(a)) && (!is_integer(type_of(b)) || one_in(2)) ? type_of(b) : type_of(a);
    return is_half(type) ? Type::F32 : type;
  }

  void combine(int a, int b) {
    const Type type = common_type(a, b);
    const int left = convert(a, type);
    const int right = convert(b, type);
    const Op op = any_of(
        {Op::Add, Op::Subtract, Op::Multiply, is_integer(type) ? Op::BitwiseXor : Op::Divide});
    add({StepKind::Map, type, op, {left, right}});
  }

  void add_map() {
    const int input = last();
    const int other = below(std::ssize(body_.steps));
    if (one_in(3)) return combine(input, other);
    if (one_in(3)) {
      newest_ = convert(input, any_type());
      return;
    }
    const Type type = common_type(input, input);
    const int operand = convert(input, type);
    if (one_in(2)) {
      add({StepKind::Map,
           type,
           any_of({Op::Negative, Op::Abs, is_integer(type) ? Op::BitwiseInvert : Op::Sqrt}),
           {operand}});
    } else {
      const int rival = convert(other, type);
      const int condition = add({StepKind::Map, Type::U8, Op::Greater, {operand, rival}});
      add({StepKind::Map, type, Op::Select, {condition, rival, operand}});
    }
  }

  // Of integers, whose totals do not depend on the order.
  void add_scan() {
    const int terms = convert(last(), any_of({Type::U32, Type::I32, Type::I64}));
    const Step* const other = body_.first_scan();
    add({StepKind::Scan,
         type_of(terms),
         any_of({Op::Add, Op::Multiply, Op::Maximum, Op::Minimum}),
         {terms, other != nullptr ? other->args[1] : below(2), below(2)}});
  }

  void add_fold() {
    const int input = last();
    const Op op = any_of({Op::Add, Op::Add, Op::Multiply, Op::Maximum, Op::Minimum});
    int operand = convert(input, common_type(input, input));
    if (op == Op::Add && one_in(2)) {
      // Sums of bytes are exact in floats.
      operand =
          convert(convert(convert(operand, Type::I8), any_of({Type::I8, Type::F16, Type::BF16})),
                  one_in(4) ? Type::F64 : Type::F32);
    } else if (op == Op::Add || op == Op::Multiply) {
      operand = convert(operand, any_of({Type::U32, Type::I32, Type::I64}));
    }
    add({StepKind::Reduce, type_of(operand), op, {operand}});
    if (!is_integer(type_of(operand))) {
      // The sign of a zero maximum is unspecified. Adding 0 makes it positive.
      add({StepKind::Map,
           type_of(operand),
           Op::Add,
           {last(), body_.add_constant(type_of(operand), 0)}});
    }
    folded_.push_back(last());
    if (one_in(2)) combine(input, last());
  }

  void add_stores(bool for_rows) {
    std::vector<bool> moves(loop_.rank(), true);
    if (for_rows) {
      std::fill(moves.begin() + loop_.kept_rank, moves.end(), false);
      if (schedule(loop_).per_element[last()]) newest_ = folded_.back();
    }
    const int result = last();
    if (!for_rows && loop_.loads.size() == 1 && try_in_place(result)) return;
    const size_t earlier = loop_.stores.size();
    const int pieces = one_in(3) ? 2 + below(3) : 1;
    for (const Operand& store : add_operands(type_of(result), moves, pieces, false)) {
      const int other =
          for_rows ? folded_[below(std::ssize(folded_))] : below(std::ssize(body_.steps));
      body_.results.push_back(loop_.stores.size() == earlier ? result : convert(other, store.type));
      loop_.stores.push_back(store);
    }
  }

  bool try_in_place(int result) {
    if (!one_in(3) || loop_.loads[0].buffer == kNoBuffer ||
        item_bytes(loop_.loads[0].type) != item_bytes(type_of(result))) {
      return false;
    }
    loop_.loads[0] =
        add_operands(loop_.loads[0].type, std::vector<bool>(loop_.rank(), true), 1, false)[0];
    loop_.stores.push_back(loop_.loads[0]);
    loop_.stores.back().type = type_of(result);
    body_.results.push_back(result);
    return true;
  }

  std::mt19937_64& random_;
  bool is_round_;
  Case test_;
  Loop& loop_ = test_.loop;
  Body& body_ = loop_.body;
  Type usual_type_ = static_cast<Type>(below(kTypeCount));
  int newest_ = 0;
  std::vector<int> folded_;
};

}  // namespace

Case random_case(std::mt19937_64& random, int64_t items, bool is_round) {
  while (true) {
    Case test = CaseMaker(random, is_round).make(items);
    if (std::ssize(test.loop.body.steps) <= kMaxSteps) return test;
  }
}

}  // namespace strided::test
