#include "ir/body.h"

#include <algorithm>
#include <bit>
#include <limits>
#include <stdexcept>

namespace strided {
namespace {

bool can_accumulate(const Step& step) {
  const bool is_wide = item_bytes(step.type) >= 4;
  if (step.op == Op::ComplexMultiply) return step.type == Type::U64;
  if (step.op == Op::LogAddExp)
    return step.kind == StepKind::Scan && info(step.op).accepts(step.type);
  if (step.op == Op::Add || step.op == Op::Multiply) return is_wide;
  return (step.op == Op::Maximum || step.op == Op::Minimum) && !is_half(step.type) &&
         (is_wide || step.kind == StepKind::Reduce);
}

bool well_typed(const Body& body, const Step& step) {
  const auto operand = [&](int i) { return body.steps[step.args[i]].type; };
  switch (step.kind) {
    case StepKind::Load:
      return step.args[0] < kMaxOperands;
    case StepKind::Constant:
      return step.args[0] < std::ssize(body.constants);
    case StepKind::Gather:
      return operand(0) == Type::I32 || operand(0) == Type::I64;
    case StepKind::Scatter:
      return (operand(0) == Type::I32 || operand(0) == Type::I64) && operand(1) == step.type &&
             operand(2) == Type::U8;
    case StepKind::Cast:
      return is_half(step.type) ? operand(0) == Type::F32
                                : !is_half(operand(0)) || step.type == Type::F32;
    case StepKind::Bitcast:
      return item_bytes(step.type) == item_bytes(operand(0));
    case StepKind::Reduce:
    case StepKind::Scan:
      return step.type == operand(0) && can_accumulate(step);
    case StepKind::Map:
      break;
  }
  const Type type = operand(step.arity() - 1);
  const bool selects = step.op == Op::Select;
  if (selects && operand(0) != Type::U8) return false;
  return info(step.op).accepts(type) && operand(selects ? 1 : 0) == type &&
         step.type == (info(step.op).has(kCompares) ? Type::U8 : type);
}

std::string verb(const Step& step) {
  switch (step.kind) {
    case StepKind::Load:
      return "load";
    case StepKind::Constant:
      return "constant";
    case StepKind::Gather:
      return "gather";
    case StepKind::Scatter:
      return step.op == kAssign ? "scatter" : "scatter_" + std::string(info(step.op).name);
    case StepKind::Cast:
      return "cast";
    case StepKind::Bitcast:
      return "bitcast";
    case StepKind::Reduce:
      return "reduce_" + std::string(info(step.op).name);
    case StepKind::Scan:
      return std::string(step.is_reversed() ? "reverse_" : "") +
             (step.is_exclusive() ? "exclusive_" : "") + "scan_" + std::string(info(step.op).name);
    case StepKind::Map:
      break;
  }
  return std::string(info(step.op).name);
}

}  // namespace

int Step::arity() const {
  if (kind == StepKind::Load || kind == StepKind::Constant) return 0;
  return kind == StepKind::Map ? info(op).arity : kind == StepKind::Scatter ? 3 : 1;
}

std::optional<int> Step::load() const {
  if (kind != StepKind::Load && kind != StepKind::Gather) return std::nullopt;
  return args[kind == StepKind::Load ? 0 : 1];
}

Step Step::renumbered(const std::vector<int>& numbers) const {
  Step step = *this;
  for (int arg = 0; arg < arity(); ++arg) step.args[arg] = numbers[args[arg]];
  return step;
}

bool Body::reduces() const { return std::ranges::any_of(steps, &Step::accumulates); }

const Step* Body::first_scan() const {
  const auto found = std::ranges::find(steps, StepKind::Scan, &Step::kind);
  return found == steps.end() ? nullptr : &*found;
}

int64_t Body::work(int64_t costly_step_work) const {
  int64_t total = 0;
  for (const Step& step : steps) total += work_of(step, costly_step_work);
  return total;
}

int Body::add_map(Op op, int a, int b, int c) {
  const Type type = info(op).has(kCompares) ? Type::U8 : steps[op == Op::Select ? b : a].type;
  return add({StepKind::Map, type, op, {a, b, c}});
}

int Body::add_constant(Type type, uint64_t bits) {
  // Equal constants are not shared: a kernel's text would then depend on their values.
  constants.push_back(bits);
  return add({StepKind::Constant, type, {}, {static_cast<int>(constants.size()) - 1}});
}

int Body::shared_constant(Type type, uint64_t bits) {
  const auto found = std::ranges::find_if(steps, [&](const Step& step) {
    return step.kind == StepKind::Constant && step.type == type && constants[step.args[0]] == bits;
  });
  return found == steps.end() ? add_constant(type, bits) : static_cast<int>(found - steps.begin());
}

uint64_t identity_bits(Op op, Type type) {
  if (op == Op::Add) return 0;
  if (op == Op::ComplexMultiply) return std::bit_cast<uint32_t>(1.0F);
  if (!is_integer(type)) {
    constexpr double kInfinity = std::numeric_limits<double>::infinity();
    const double bound = op == Op::Minimum ? kInfinity : -kInfinity;
    const double value = op == Op::Multiply ? 1 : bound;
    return type == Type::F64 ? std::bit_cast<uint64_t>(value)
                             : std::bit_cast<uint32_t>(static_cast<float>(value));
  }
  if (op == Op::Multiply) return 1;
  const uint64_t ones = ~uint64_t{0} >> (64 - 8 * item_bytes(type));
  const uint64_t highest = is_unsigned(type) ? ones : ones >> 1;
  return op == Op::Minimum ? highest : ones ^ highest;
}

void check(const Body& body) {
  for (int i = 0; i < std::ssize(body.steps); ++i) {
    const Step& step = body.steps[i];
    const bool ordered = std::all_of(step.args.begin(), step.args.begin() + step.arity(),
                                     [i](int arg) { return arg >= 0 && arg < i; });
    if (!ordered || !well_typed(body, step)) {
      throw std::logic_error("[mlx_strided] a step must be well typed, got " +
                             describe_steps(body)[i]);
    }
  }
}

std::vector<std::string> describe_steps(const Body& body) {
  std::vector<std::string> lines;
  for (const Step& step : body.steps) {
    std::string line = "%" + std::to_string(lines.size()) + " = " + verb(step) + ".";
    line += type_name(step.type);
    if (step.load() || step.arity() == 0)
      line += " " + std::to_string(step.load().value_or(step.args[0]));
    for (int arg = 0; arg < step.arity(); ++arg) line += " %" + std::to_string(step.args[arg]);
    lines.push_back(std::move(line));
  }
  return lines;
}

}  // namespace strided
