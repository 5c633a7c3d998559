// Finds the quickest way to run a loop, by timing the runs that are asked for anyway.
//
// Which is quickest depends on the processor, and on how much of the last cache other programs
// leave. All ways give the same values, but for the bits of a NaN.
#pragma once

#include <array>
#include <cstdint>

#include "cpu/lookahead.h"

namespace strided::cpu {

struct alignas(8) Way {  // so that it is atomic without a lock
  int plan = 0;
  Prefetch prefetch = Prefetch::None;

  bool operator==(const Way&) const = default;
};

// Rivals take turns. Each differs from the leader in its plan or in its prefetching, and takes the
// lead if it beats the leader's runs both before and after it.
class Race {
 public:
  // The leader runs this often before its first rival.
  static constexpr int kOpeningRuns = 2;

  explicit Race(Way first) : leader_(first) {}

  [[nodiscard]] Way leader() const { return leader_; }
  [[nodiscard]] Way next() const { return rival_runs_left_ > 0 ? rival_ : leader_; }
  // Takes the time of next(). The number of plans may grow until the opening runs are over.
  void record(double seconds, int plans);

 private:
  void call_next_rival(int plans);

  Way leader_;
  Way rival_;
  std::array<double, 2> leader_seconds_{kUntimed, kUntimed};  // of its last runs
  double rival_seconds_ = kUntimed;
  int leader_runs_left_ = kOpeningRuns;
  int rival_runs_left_ = 0;
  int warming_runs_left_ = 0;
  int turn_ = 0;  // in this round: each plan, then each kind of prefetching
  int rest_ = 1;  // the leader's runs between two rivals

  static constexpr double kUntimed = 1e300;
};

}  // namespace strided::cpu
