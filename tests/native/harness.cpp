#include "harness.h"

#include "cpu/kernel.h"
#include "cpu/plan/units.h"

namespace strided::test {

std::vector<Buffer> run_case(const Case& test, int shift, const Runner& runner) {
  constexpr std::align_val_t kLine{cpu::kLineBytes};
  std::vector<std::byte*> starts;
  for (const Buffer& given : test.buffers) {
    starts.push_back(static_cast<std::byte*>(operator new(given.size() + shift, kLine)) + shift);
    std::memcpy(starts.back(), given.data(), given.size());
  }
  runner(starts);
  std::vector<Buffer> buffers;
  for (size_t i = 0; i < starts.size(); ++i) {
    buffers.emplace_back(starts[i], starts[i] + test.buffers[i].size());
    operator delete(starts[i] - shift, kLine);
  }
  return buffers;
}

std::vector<Buffer> run_case(const Case& test, int shift) {
  return run_case(test, shift, [&](auto buffers) {
    cpu::run(*cpu::prepare(test.loop, test.overrides), buffers);
  });
}

std::string describe(const Case& test) {
  const Loop& loop = test.loop;
  const auto list = [](const Dims& values) {
    std::string text;
    for (const int64_t value : values) text += " " + std::to_string(value);
    return text;
  };
  std::string text =
      "\n  extents" + list(loop.extents) + ", " + std::to_string(loop.kept_rank) + " kept";
  for (int i = 0; i < loop.operand_count(); ++i) {
    const Operand& operand = loop.operand(i);
    text += i < std::ssize(loop.loads)
                ? "\n  load "
                : "\n  store %" + std::to_string(loop.body.results[i - loop.loads.size()]) + " ";
    text += std::string(type_name(operand.type)) + " in buffer " + std::to_string(operand.buffer) +
            " at " + std::to_string(operand.offset_bytes) + ", strides" +
            list(operand.strides_bytes);
  }
  for (const std::string& step : describe_steps(loop.body)) text += "\n  " + step;
  return text + "\n  " + cpu::summarize(*cpu::prepare(loop, test.overrides)).detail;
}

Case dense_map(Step step, const std::vector<Type>& types, std::vector<Buffer> operands) {
  const int64_t size = std::ssize(operands[0]) / item_bytes(types[0]);
  Case test{.loop = {.extents = {size}, .kept_rank = 1}, .buffers = std::move(operands)};
  Body& body = test.loop.body;
  const int arity = static_cast<int>(types.size());
  for (int i = 0; i < arity; ++i) {
    test.loop.loads.push_back({i, types[i], 0, {item_bytes(types[i])}});
    step.args[i] = body.add({StepKind::Load, types[i], {}, {i}});
  }
  body.results = {body.add(step)};
  test.loop.stores.push_back({arity, step.type, 0, {item_bytes(step.type)}});
  test.buffers.emplace_back(size * item_bytes(step.type));
  check(body);
  return test;
}

}  // namespace strided::test
