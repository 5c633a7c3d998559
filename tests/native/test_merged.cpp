// Steps that one microkernel runs together give the bits that they give one by one.
#include <random>

#include "reference.h"

namespace strided::test {
namespace {

constexpr int64_t kLines = 3;
constexpr int64_t kWidth = 75;

enum class Form : uint8_t {
  Plain,
  Product,
  NegatedProduct,
  Square,
  BroadcastFactor,
  BroadcastProduct,
  WideFactor,
  RoundedProduct,
  RoundedNegatedProduct,
  RoundedSquare,
};
constexpr int kForms = 10;

class TermMaker {
 public:
  TermMaker(std::mt19937_64& random, Type type, bool are_exact)
      : random_(random), type_(type), are_exact_(are_exact) {}

  int term(Form form) {
    if (form == Form::RoundedProduct) return rounded(term(Form::Product));
    if (form == Form::RoundedNegatedProduct) return rounded(term(Form::NegatedProduct));
    if (form == Form::RoundedSquare) return rounded(term(Form::Square));
    const int a = load(type_, form != Form::BroadcastProduct);
    if (form == Form::Plain) return a;
    if (form == Form::Square) return body_.add_map(Op::Square, a);
    const bool is_broadcast = form == Form::BroadcastFactor || form == Form::BroadcastProduct;
    const int b = load(form == Form::WideFactor ? Type::F32 : type_, !is_broadcast);
    return body_.add_map(Op::Multiply,
                         form == Form::NegatedProduct ? body_.add_map(Op::Negative, a) : a, b);
  }

  void check_map(Op op, int a, int b, Type result) {
    const int step = body_.add_map(op, a, b);
    check(result == Type::F32 ? step : body_.add({StepKind::Cast, result, {}, {step}}), 2,
          {kWidth, 1});
  }

  // Sums along the lines, or else across them.
  void check_sum(int terms, bool along) {
    if (!along) {
      std::swap(test_.loop.extents[0], test_.loop.extents[1]);
      for (Operand& operand : test_.loop.loads)
        std::swap(operand.strides_bytes[0], operand.strides_bytes[1]);
    }
    check(body_.add({StepKind::Reduce, Type::F32, Op::Add, {terms}}), 1, {1, 0});
  }

 private:
  int rounded(int step) {
    if (type_ == Type::F32) return step;
    const int narrowed = body_.add({StepKind::Cast, type_, {}, {step}});
    return body_.add({StepKind::Cast, Type::F32, {}, {narrowed}});
  }

  int load(Type type, bool has_columns) {
    const int64_t size = item_bytes(type);
    const auto number = static_cast<int>(test_.buffers.size());
    Buffer& buffer = test_.buffers.emplace_back(kLines * kWidth * size);
    for (size_t at = 0; at < buffer.size(); at += size) {
      const auto draw = static_cast<double>(random_() % 1000);
      const Bits bits =
          from_double(are_exact_ ? static_cast<int>(draw) % 61 + 1 : draw / 77 - 6, type);
      std::memcpy(&buffer[at], &bits, size);
    }
    test_.loop.loads.push_back({number, type, 0, {kWidth * size, has_columns ? size : 0}});
    const int step = body_.add({StepKind::Load, type, {}, {number}});
    return type == Type::F32 ? step : body_.add({StepKind::Cast, Type::F32, {}, {step}});
  }

  void check(int result, int kept_rank, const Dims& strides) {
    const Type type = body_.steps[result].type;
    const int64_t size = item_bytes(type);
    body_.results = {result};
    test_.loop.kept_rank = kept_rank;
    test_.loop.stores = {
        {static_cast<int>(test_.buffers.size()), type, 0, {strides[0] * size, strides[1] * size}}};
    test_.buffers.emplace_back(test_.loop.kept_size() * size);
    require_same(test_, run_case(test_), interpret(test_));
  }

  std::mt19937_64& random_;
  Type type_;
  bool are_exact_;  // in any order of adding
  Case test_{.loop = {.extents = {kLines, kWidth}}};
  Body& body_ = test_.loop.body;
};

}  // namespace

void test_merged_steps(const Options& options) {
  std::mt19937_64 random(options.seed);
  for (const Type type : {Type::F32, Type::F16, Type::BF16}) {
    for (int forms = 0; forms < kForms * kForms; ++forms) {
      for (const Op op : {Op::Add, Op::Subtract, Op::Multiply}) {
        for (const Type result : {type, type == Type::F32 ? Type::BF16 : Type::F32}) {
          TermMaker maker(random, type, false);
          const int first = maker.term(static_cast<Form>(forms / kForms));
          maker.check_map(op, first, maker.term(static_cast<Form>(forms % kForms)), result);
        }
      }
    }
    for (int form = 0; form < kForms; ++form) {
      for (const bool along : {false, true}) {
        TermMaker maker(random, type, true);
        maker.check_sum(maker.term(static_cast<Form>(form)), along);
      }
    }
  }
}

}  // namespace strided::test
