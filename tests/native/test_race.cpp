// Which way wins a race, given made-up times.
#include <algorithm>
#include <cmath>
#include <functional>

#include "cpu/planner.h"
#include "cpu/race.h"
#include "harness.h"

namespace strided::test {
namespace {

using cpu::Prefetch;
using cpu::Race;
using cpu::Way;

constexpr int kPlans = 1 + cpu::kMaxRivalPlans;
constexpr Way kFirst{0, Prefetch::ToFirstLevel};

// Returns how many of the runs were rivals'.
int run_race(Race& race, int runs, const std::function<double(Way, int)>& seconds_of) {
  int trials = 0;
  for (int run = 0; run < runs; ++run) {
    const Way way = race.next();
    require(way.plan < kPlans, "a way must name a plan");
    trials += way == race.leader() ? 0 : 1;
    race.record(seconds_of(way, run), kPlans);
  }
  return trials;
}

// Each difference from `best` costs a tenth.
auto favouring(Way best) {
  return [best](Way way, int) {
    return 1 + (way.plan == best.plan ? 0 : 0.1) + (way.prefetch == best.prefetch ? 0 : 0.1);
  };
}

}  // namespace

void test_race(const Options&) {
  for (int plan = 0; plan < kPlans; ++plan) {
    for (int prefetch = 0; prefetch < cpu::kPrefetchCount; ++prefetch) {
      const Way best{plan, static_cast<Prefetch>(prefetch)};
      Race race(kFirst);
      run_race(race, 26, favouring(best));
      require(race.leader() == best, "the best way must lead after one round");
      run_race(race, 1000, favouring(best));
      require(run_race(race, 3300, favouring(best)) <= 102, "rivals must become rare");
      run_race(race, 600, favouring(kFirst));
      require(race.leader() == kFirst, "the lead must follow a change in the machine");
    }
  }
  Race warming(kFirst);
  run_race(warming, 100, [](Way, int run) { return std::pow(0.9, run); });
  require(warming.leader() == kFirst, "a machine that speeds up must not decide a race");

  // Plan 1 is the quickest once it has run four times in a row.
  Race settling(kFirst);
  int in_a_row = 0;
  const auto slow_to_settle = [&](Way way, int) {
    in_a_row = way.plan == 1 ? in_a_row + 1 : 0;
    return way.plan == 1 ? std::max(0.7, 1.9 - 0.3 * in_a_row) : 1;
  };
  run_race(settling, 60, slow_to_settle);
  require(settling.leader().plan == 1, "a plan that needs a warm cache must be given one");

  // Every rival plan gains with each run, and none ever wins.
  Race teased(kFirst);
  const auto teasing = [&](Way way, int) {
    in_a_row = way.plan == 0 ? 0 : in_a_row + 1;
    return way.plan == 0 ? 1 : 1.95 * std::pow(0.92, in_a_row);
  };
  run_race(teased, 1000, teasing);
  require(run_race(teased, 33000, teasing) <= 1000, "rivals that warm up must be as rare");

  Race disturbed(kFirst);
  run_race(disturbed, 4, [](Way way, int run) { return way != kFirst ? 1.2 : run == 1 ? 9 : 1; });
  run_race(disturbed, 1, [](Way, int) { return 9; });
  require(disturbed.leader() == kFirst, "slow runs beside a rival's must not decide a race");
}

}  // namespace strided::test
