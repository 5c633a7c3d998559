#include "cpu/race.h"

#include <algorithm>
#include <utility>

namespace strided::cpu {
namespace {

// The first run of another plan finds the caches as the leader left them.
constexpr int kRivalPlanRuns = 2;
// A result that was streamed takes several runs to settle in cache. So after the first round, a
// rival plan goes on while each run takes under this share of the last (permutes benchmark, Zen 3).
constexpr double kMaxWarmingShare = 0.95;
constexpr int kMaxWarmingRuns = 4;
// Of the leader's time. A smaller gain may be noise, and a rival this slow gets no second run. One
// that wins when warm can start 1.7 times as slow (permutes benchmark, Zen 3).
constexpr double kMaxWinningShare = 0.98;
constexpr double kMinHopelessShare = 2;
// Rounds grow sparser, until rivals take at most one run in 33.
constexpr int kRestGrowth = 8;
constexpr int kMaxRest = 64;

}  // namespace

void Race::record(double seconds, int plans) {
  const double to_beat = std::ranges::min(leader_seconds_);
  if (rival_runs_left_ > 0) {
    const bool is_warming = seconds < rival_seconds_ * kMaxWarmingShare;
    rival_seconds_ = std::min(rival_seconds_, seconds);
    if (seconds > to_beat * kMinHopelessShare) {
      rival_runs_left_ = 0;
    } else if (rival_runs_left_ == 1 && is_warming && warming_runs_left_ > 0) {
      --warming_runs_left_;
      leader_runs_left_ += rest_ / kRivalPlanRuns;
    } else {
      --rival_runs_left_;
    }
    return;
  }
  leader_seconds_ = {seconds, leader_seconds_[0]};
  const double challenge = std::exchange(rival_seconds_, kUntimed);
  if (challenge < std::min(to_beat, seconds) * kMaxWinningShare) {
    leader_ = rival_;
    leader_seconds_.fill(challenge);
  }
  if (--leader_runs_left_ == 0) call_next_rival(plans);
}

void Race::call_next_rival(int plans) {
  for (rival_ = leader_; rival_ == leader_; ++turn_) {
    if (turn_ == plans + kPrefetchCount) {
      turn_ = 0;
      rest_ = std::min(rest_ * kRestGrowth, kMaxRest);
    }
    if (turn_ < plans) {
      rival_.plan = turn_;
    } else {
      rival_.prefetch = static_cast<Prefetch>(turn_ - plans);
    }
  }
  rival_runs_left_ = rival_.plan == leader_.plan ? 1 : kRivalPlanRuns;
  warming_runs_left_ = rival_.plan == leader_.plan || rest_ == 1 ? 0 : kMaxWarmingRuns;
  leader_runs_left_ = rest_;
}

}  // namespace strided::cpu
