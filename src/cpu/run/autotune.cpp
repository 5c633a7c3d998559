#include "cpu/run/autotune.h"

#include <algorithm>
#include <chrono>
#include <limits>

#include "cpu/run/pool.h"

namespace strided::cpu {
namespace {

// A trial moves at most this much, which bounds what tuning costs. A smaller loop is run whole,
// since it may stay in the last cache (`layouts` and `permutes`, Zen 3).
constexpr int64_t kTrialBytes = 32 << 20;
constexpr int64_t kMinJobsForThread = 4;
// The first trial of a plan finds the caches as another left them.
constexpr int kTrials = 2;
constexpr int kFinalists = 3;
constexpr int kFinalTrials = 3;
// Of the best time. A plan that wins when warm can start 1.7 times as slow (`permutes`, Zen 3).
constexpr double kHopelessRatio = 1.8;

struct Timed {
  Way way;
  double seconds = std::numeric_limits<double>::infinity();  // for the whole loop
};

class Tuner {
 public:
  Tuner(const Loop& loop, Buffers buffers) : loop_(loop), buffers_(buffers) {}

  void add_prefetches(const std::shared_ptr<const Plan>& plan) {
    for (int kind = 0; kind < kPrefetchCount; ++kind) add({plan, static_cast<Prefetch>(kind)});
  }

  void add(const Way& way) {
    const auto is_same = [&](const Timed& other) {
      return other.way.plan == way.plan && other.way.prefetch == way.prefetch;
    };
    if (std::ranges::none_of(ways_, is_same)) ways_.push_back({way});
  }

  // Each slice is run once, so nothing is read after it is overwritten.
  void run_in_slices() {
    const int64_t slices = kFinalTrials * std::ssize(ways_);
    for (int64_t slice = 0; slice < slices; ++slice)
      time(ways_[slice % ways_.size()], slice, slices);
  }

  // These write again what is already there.
  void try_new_ways() {
    for (Timed& each : ways_) {
      if (each.seconds == Timed{}.seconds) try_out(each, kTrials);
    }
  }

  void try_finalists() {
    std::ranges::sort(ways_, {}, &Timed::seconds);
    ways_.resize(std::min<size_t>(ways_.size(), kFinalists));
    for (Timed& each : ways_) try_out(each, kFinalTrials);
  }

  [[nodiscard]] const Timed& best() const {
    return *std::ranges::min_element(ways_, {}, &Timed::seconds);
  }

 private:
  void try_out(Timed& timed, int trials) {
    const Plan& plan = *timed.way.plan;
    const int64_t jobs = plan.grid.kept_tiles() * plan.segments;
    const int64_t slices =
        std::max<int64_t>(1, std::min(ceil_div(loop_.moved_bytes(), kTrialBytes),
                                      jobs / (kMinJobsForThread * thread_count())));
    for (int trial = 0; trial < trials; ++trial) {
      time(timed, next_slice_++ % slices, slices);
      if (timed.seconds > best().seconds * kHopelessRatio) return;
    }
  }

  void time(Timed& timed, int64_t slice, int64_t slices) {
    const auto start = std::chrono::steady_clock::now();
    const double fraction = run_slice(*timed.way.plan, timed.way.prefetch, buffers_, slice, slices);
    const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
    if (fraction > 0) timed.seconds = std::min(timed.seconds, taken.count() / fraction);
  }

  const Loop& loop_;
  Buffers buffers_;
  std::vector<Timed> ways_;
  int64_t next_slice_ = 0;
};

}  // namespace

Way run_and_tune(const Loop& loop, const Way& first, const Sizes& sizes, Buffers buffers) {
  Tuner tuner(loop, buffers);
  tuner.add_prefetches(first.plan);
  if (loop.is_in_place() && first.plan->segments > 1) {  // its slices do not add up to the whole
    run_plan(*first.plan, first.prefetch, buffers);
    return first;
  }
  if (loop.is_in_place()) {
    tuner.run_in_slices();
    return tuner.best().way;
  }
  run_plan(*first.plan, first.prefetch, buffers);  // it also faults in a new result's pages
  tuner.try_new_ways();
  const Prefetch prefetch = tuner.best().way.prefetch;
  try {
    for (auto& plan : candidate_plans(loop, *first.plan, sizes))
      tuner.add({std::move(plan), prefetch});
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the first plan serves
  }
  tuner.try_new_ways();
  tuner.add_prefetches(std::shared_ptr(tuner.best().way.plan));
  tuner.try_new_ways();
  tuner.try_finalists();
  return tuner.best().way;
}

}  // namespace strided::cpu
