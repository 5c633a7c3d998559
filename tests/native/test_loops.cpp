// Layouts, passes and threads, against the naive interpreter.
#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>

#include "cpu/kernel.h"
#include "cpu/plan/planner.h"
#include "cpu/run/autotune.h"
#include "loop/simplify.h"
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

// Two stores that are staged together, of which only one starts its runs on cache lines.
void check_pieces_of_unlike_alignment(int64_t lines, int64_t lead) {
  constexpr int64_t kRows = 8;
  constexpr int64_t kWidth = 160;
  const int64_t spacing = (lines + 1) * kWidth;
  Case test{.loop = {.extents = {kRows, lines, kWidth}, .kept_rank = 3}};
  for (int piece = 0; piece < 2; ++piece) {
    test.loop.loads.push_back({0, Type::U8, piece, {kWidth, kRows * kWidth, 1}});
    test.loop.stores.push_back({1, Type::U8, lead + piece * spacing, {2 * spacing, kWidth, 1}});
    test.loop.body.results.push_back(test.loop.body.add({StepKind::Load, Type::U8, {}, {piece}}));
  }
  std::vector<uint8_t> source(kRows * lines * kWidth + 1);
  std::iota(source.begin(), source.end(), 0);
  test.buffers = {to_buffer(source), Buffer(2 * kRows * spacing)};
  const cpu::Traits traits{.schedule = {.store_pass = 1},
                           .walks = 1,
                           .uncached = true,
                           .streams = cpu::microkernels().moves.can_stream};
  // Lines go along the outer axis, so only the planes of a tile join into runs.
  const cpu::CpuTiling tiling{KernelKind::Rows, test.loop.extents, {2}, 0, {1}};
  const auto plan = cpu::build_plan(test.loop, traits, tiling, test.loop.extents);
  const auto runner = [&](auto buffers) { cpu::run_plan(*plan, plan->prefetch, buffers); };
  require_same(test, run_case(test, 0, runner), interpret(test));
}

// Rows shorter than a lane, the highest of which ends with the buffer.
void check_short_rows(Type type, int64_t length, int64_t direction) {
  constexpr int64_t kRows = 1000;
  const int item = item_bytes(type);
  const int64_t pitch = length * item * direction;
  const auto is_transposed = [&](int64_t rows) {
    const auto moves = cpu::plan_copy({{length, {item, rows * item}}, {rows, {pitch, item}}},
                                      {item, true, cpu::kLaneBytes, false});
    return moves[0].method == cpu::MoveMethod::Transpose;
  };
  require(is_transposed(kRows) && !is_transposed(16), "only many short rows must be transposed");
  Case test{.loop = {.extents = {length, kRows}, .kept_rank = 2}};
  test.loop.loads.push_back({0, type, direction < 0 ? (1 - kRows) * pitch : 0, {item, pitch}});
  test.loop.stores.push_back({1, type, 0, {kRows * item, item}});
  test.loop.body.results.push_back(test.loop.body.add({StepKind::Load, type, {}, {0}}));
  std::vector<uint8_t> source(kRows * length * item);
  std::iota(source.begin(), source.end(), 0);
  test.buffers = {to_buffer(source), Buffer(source.size())};
  simplify(test.loop);
  require_same(test, run_case(test, 0), interpret(test));
}

// A group norm's layout, which random loops seldom have. It stores the totals and the items less
// them.
void check_parted_rows(int64_t groups, int64_t runs, int64_t parts, Op fold) {
  constexpr int64_t kImages = 2;
  const int64_t pixel = groups * parts * 4;
  const Dims items{runs * pixel, parts * 4, pixel, 4};
  Case test{.loop = {.extents = {kImages, groups, runs, parts}, .kept_rank = 2}};
  test.loop.loads.push_back({0, Type::U32, 0, items});
  test.loop.stores = {{1, Type::U32, 0, items}, {2, Type::U32, 0, {groups * 4, 4, 0, 0}}};
  Body& body = test.loop.body;
  const int item = body.add({StepKind::Load, Type::U32, {}, {0}});
  const int total = body.add({StepKind::Reduce, Type::U32, fold, {item}});
  body.results = {body.add({StepKind::Map, Type::U32, Op::Subtract, {item, total}}), total};
  std::vector<uint32_t> source(test.loop.size());
  std::ranges::generate(source, std::mt19937());
  test.buffers = {to_buffer(source), Buffer(source.size() * 4), Buffer(kImages * groups * 4)};
  simplify(test.loop);
  require(plan_of(test).find("parts each") != std::string::npos,
          "short runs must be folded apart" + describe(test));
  require_same(test, run_case(test, 0), interpret(test));
}

}  // namespace

void test_random_loops(const Options& options) {
  check_parted_rows(8, 33, 2, Op::Add);
  check_parted_rows(7, 1001, 3, Op::Maximum);
  check_parted_rows(33, 97, 17, Op::Add);
  for (const int64_t direction : {1, -1}) {
    for (const int64_t length : {9, 11, 15}) check_short_rows(Type::U8, length, direction);
    for (const int64_t length : {5, 7}) check_short_rows(Type::U16, length, direction);
  }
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
void test_candidate_plans(const Options& options) {
  std::set<std::string> unseen{"candidate"};
#ifdef __x86_64__
  unseen.insert({"follows its loads", "streams from a step", "streams from a drain"});
#endif
  for (const int64_t lead : {0, 160}) check_pieces_of_unlike_alignment(2, lead);
  const cpu::Sizes everything_is_large{0, 0, 0};
  for (int i = 0; i < 4 * options.effort; ++i) {
    std::mt19937_64 random(options.seed * 1000000 + i);
    const Case test = random_case(random, int64_t{1} << (10 + i % 6), i % 2 == 0);
    const Loop loop = cpu::adapted(test.loop, everything_is_large);
    auto first = cpu::first_plan(loop, {}, everything_is_large);
    auto plans = cpu::candidate_plans(loop, *first, everything_is_large);
    require(std::ssize(plans) <= cpu::kMaxCandidatePlans, "candidates must fit" + describe(test));
    if (!plans.empty()) unseen.erase("candidate");
    plans.push_back(std::move(first));
    const std::vector<Buffer> wanted = interpret(test);
    cpu::set_thread_count(1 + i % 3);
    int turn = i;
    for (const auto& plan : plans) {
      if (!plan->tiling.order.empty()) unseen.erase("follows its loads");
      for (const auto& drain : plan->passes.back().element_steps.drains) {
        if (plan->passes.back().element_steps.refs[drain.ref].place.streams)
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

// Tuning runs a loop many times over, or in slices if it overwrites its input.
void test_autotuning(const Options& options) {
  const cpu::Sizes everything_is_large{0, 0, 0};
  std::set<bool> in_place;
  for (int i = 0; i < options.effort; ++i) {
    std::mt19937_64 random(options.seed * 1000000 + i);
    const auto draw = [&] { return random_case(random, int64_t{1} << (10 + i % 6), i % 2 == 0); };
    Case test = draw();
    while (i % 5 == 0 && !test.loop.is_in_place()) test = draw();  // they are rare
    const Loop loop = cpu::adapted(test.loop, everything_is_large);
    in_place.insert(loop.is_in_place());
    cpu::Way way{cpu::first_plan(loop, {}, everything_is_large), cpu::Prefetch::None};
    const std::vector<Buffer> wanted = interpret(test);
    cpu::set_thread_count(1 + i % 3);
    const auto tune = [&](auto buffers) {
      way = cpu::run_and_tune(loop, way, everything_is_large, buffers);
    };
    require_same(test, run_case(test, 0, tune), wanted);
    const auto rerun = [&](auto buffers) { cpu::run_plan(*way.plan, way.prefetch, buffers); };
    require_same(test, run_case(test, 8, rerun), wanted);
  }
  require(in_place.size() == 2, "a loop in place and another must be tuned: raise --effort");
}

// Such a machine prefetches in loops that are too small to tune.
void test_small_caches(const Options& options) {
  const cpu::Sizes sizes{.caches = {.core_bytes = 256 << 10, .shared_bytes = 1}};
  bool prefetched = false;
  for (int i = 0; i < options.effort; ++i) {
    std::mt19937_64 random(options.seed * 1000000 + i);
    const Case test = random_case(random, 1 << 14);
    const auto plan = cpu::first_plan(cpu::adapted(test.loop), {}, sizes);
    prefetched |= plan->prefetch != cpu::Prefetch::None;
    const auto runner = [&](auto buffers) { cpu::run_plan(*plan, plan->prefetch, buffers); };
    require_same(test, run_case(test, 0, runner), interpret(test));
  }
  require(prefetched, "no plan prefetched: raise --effort");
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
