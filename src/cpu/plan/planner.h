// Chooses the plans for a loop.
#pragma once

#include <memory>
#include <vector>

#include "cpu/plan/plan.h"

namespace strided::cpu {

// The bytes from which a loop is planned as a large one, and the caches. Tests lower them.
struct Sizes {
  // A loop that moves this much leaves little of its result in cache (permutes benchmark, on an
  // EPYC whose L3 is shared with other machines).
  int64_t uncached = 12 << 20;
  int64_t streamed = 4 << 20;  // of its result
  // Estimating other tilings takes about as long as moving a few MiB.
  int64_t searched = 24 << 20;
  Caches caches;
};

// The same values, in the form that the functions below take.
Loop adapted(const Loop& loop, const Sizes& large = {});

// The one that is expected to be quickest.
std::unique_ptr<const Plan> first_plan(const Loop& loop, const Overrides& overrides,
                                       const Sizes& large = {});

// Whether the loop's time depends on memory, in ways that only timing shows.
bool is_worth_tuning(const Loop& loop);

// Others that may be quicker, and give the same values but for the bits of a NaN.
inline constexpr int kMaxCandidatePlans = 6;
std::vector<std::unique_ptr<const Plan>> candidate_plans(const Loop& loop, const Plan& first,
                                                         const Sizes& large = {});

}  // namespace strided::cpu
