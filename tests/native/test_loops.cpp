// Layouts, passes and threads, against the naive interpreter.
#include <algorithm>
#include <cmath>
#include <set>

#include "cpu/kernel.h"
#include "cpu/planner.h"
#include "plan/simplify.h"
#include "random_case.h"
#include "reference.h"

namespace strided::test {
namespace {

std::string plan_of(const Case& test) {
  const PlanSummary summary = cpu::summarize(*cpu::prepare(test.loop, test.overrides));
  const bool is_forced = test.overrides.map_kind && summary.kind == *test.overrides.map_kind;
  require(!test.overrides.map_kind || is_forced, "the forced kind must be used");
  return std::string(kKernelKindNames[static_cast<int>(summary.kind)]) + ", " + summary.detail;
}

// Copies `pieces` interleaved arrays of bytes, transposing them, through a loop too large for
// cache.
void check_large_copy(int64_t rows, int64_t columns, int64_t pieces, int64_t piece_columns) {
  const int64_t row_bytes = columns * pieces * piece_columns * 4;
  std::vector<uint32_t> source(rows * row_bytes / 4);
  std::vector<uint32_t> wanted(source.size());
  Case test{.loop = {.extents = {rows, columns, piece_columns}, .kept_rank = 3}};
  const int64_t unit = piece_columns * 4;
  for (int piece = 0; piece < pieces; ++piece) {
    test.loop.loads.push_back(
        {0, Type::U32, piece * rows * columns * unit, {unit, rows * unit, 4}});
    test.loop.stores.push_back({1, Type::U32, piece * unit, {row_bytes, pieces * unit, 4}});
    test.loop.body.results.push_back(test.loop.body.add({StepKind::Load, Type::U32, {}, {piece}}));
  }
  for (size_t i = 0; i < source.size(); ++i) {
    const auto unit_index = static_cast<int64_t>(i) / piece_columns;
    const int64_t target = (unit_index % rows * columns + unit_index / rows % columns) * pieces +
                           unit_index / rows / columns;
    wanted[target * piece_columns + i % piece_columns] = source[i] = static_cast<uint32_t>(i);
  }
  test.buffers = {to_buffer(source), Buffer(source.size() * 4)};
  simplify(test.loop);
#ifdef __x86_64__
  require(plan_of(test).find("streaming") != std::string::npos,
          "a large result must stream" + describe(test));
#endif
  for (const int shift : {0, 8})
    require(run_case(test, shift)[1] == to_buffer(wanted),
            "a large copy is wrong" + describe(test));
}

}  // namespace

void test_random_loops(const Options& options) {
  std::set<std::string> unseen{"rows,", "tiles,", "along", "across", "segments"};
  for (int i = 0; i < 10 * options.effort; ++i) {
    const uint64_t seed = options.seed * 1000000 + i;
    std::mt19937_64 random(seed);
    const Case test = random_case(random, std::llround(std::exp2(random() % 1700 / 100.0)));
    const std::string plan = plan_of(test);
    std::erase_if(unseen,
                  [&](const std::string& word) { return plan.find(word) != std::string::npos; });
    cpu::set_thread_count(1 + i % 3);
    require_same(test, run_case(test, i % 2 * 8), interpret(test));
  }
  require(unseen.empty(), "some kind of plan was never made: raise --effort");
}

// Small loops are planned as large ones are, so that many can be checked.
void test_rival_plans(const Options& options) {
  std::set<std::string> unseen{"rival"};
#ifdef __x86_64__
  unseen.insert({"follows its loads", "streams from a step", "streams from a drain"});
#endif
  const cpu::Sizes everything_is_large{0, 0, 0};
  for (int i = 0; i < 4 * options.effort; ++i) {
    std::mt19937_64 random(options.seed * 1000000 + i);
    const Case test = random_case(random, int64_t{1} << (10 + i % 6), i % 2 == 0);
    const Loop loop = cpu::adapted(test.loop, everything_is_large);
    auto first = cpu::first_plan(loop, {}, everything_is_large);
    auto plans = cpu::rival_plans(loop, *first, everything_is_large);
    require(std::ssize(plans) <= cpu::kMaxRivalPlans, "rivals must fit" + describe(test));
    if (!plans.empty()) unseen.erase("rival");
    plans.push_back(std::move(first));
    const std::vector<Buffer> wanted = interpret(test);
    cpu::set_thread_count(1 + i % 3);
    int turn = i;
    for (const auto& plan : plans) {
      if (!plan->tiling.order.empty()) unseen.erase("follows its loads");
      for (const auto& drain : plan->passes.back().element_steps.drains) {
        if (plan->streams)
          unseen.erase(drain.can_be_direct ? "streams from a step" : "streams from a drain");
      }
      for (const int shift : {0, 8}) {
        const auto prefetch = static_cast<cpu::Prefetch>(turn++ % cpu::kPrefetchCount);
        const auto runner = [&](auto buffers) { cpu::run_plan(*plan, prefetch, buffers); };
        require_same(test, run_case(test, shift, runner), wanted);
      }
    }
  }
  if (!unseen.empty())
    require(false, "raise --effort: no plan was made that is: " + *unseen.begin());
}

void test_large_loops(const Options&) {
  cpu::set_thread_count(3);
  check_large_copy(1, 4000037, 1, 1);
  check_large_copy(2003, 2011, 1, 1);
  check_large_copy(1409, 1423, 2, 1);
  check_large_copy(251, 257, 2, 32);
  check_large_copy(2048, 2048, 1, 1);
  check_large_copy(1, 1 << 21, 2, 1);
}

}  // namespace strided::test
