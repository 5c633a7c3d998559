#include "cpu/plan/planner.h"

#include <algorithm>
#include <stdexcept>

#include "cpu/plan/estimate.h"
#include "cpu/plan/indexed_rows.h"
#include "cpu/plan/parted_rows.h"
#include "loop/rewrite.h"
#include "loop/simplify.h"

namespace strided::cpu {
namespace {

// Bytes that can be moved in the time of one step on one item (Zen 3, AVX2).
constexpr int64_t kCostlyStepBytes = 16;
// Of all the operands of a small tile, and of each run (layouts and blocks benchmarks, Emerald
// Rapids).
constexpr int64_t kSmallTileBytes = 12 << 10;
constexpr int64_t kMinSmallRunBytes = 512;
constexpr int kMaxSqueeze = 20;  // a tile is then one item
// Other tilings are tried if the usual one is this many times slower than its floor, and one is
// taken if it needs under this fraction of the time (sweep benchmark, Zen 5).
constexpr double kMinAwkwardness = 2;
constexpr double kMaxAlternativeFraction = 0.9;
// The same for candidates, which are timed.
constexpr double kMinTimedAwkwardness = 1.5;
constexpr double kMaxCandidateFraction = 1.3;
// These bound the time to plan.
constexpr size_t kMaxOrders = 8;
constexpr size_t kMaxSearchedOperands = 6;

// Gives long float32 sums and products a float64 total, and rounds that once.
Loop widen_totals(const Loop& loop) {
  return rewrite(
      loop, [&](int number, const std::vector<int>& renamed, Editor& edit) -> std::optional<int> {
        const Step& step = loop.body.steps[number];
        const bool accumulates = step.op == Op::Add || step.op == Op::Multiply;
        if (step.kind != StepKind::Reduce || !accumulates || step.type != Type::F32)
          return std::nullopt;
        return edit.convert(StepKind::Cast, edit.fold(step.op, renamed[step.args[0]], Type::F64),
                            Type::F32);
      });
}

// Streaming changes the tiles, and a sum's bits must not depend on whether its input was free.
bool should_stream(const Loop& loop, const Sizes& large) {
  int64_t bytes = 0;
  for (const Operand& store : loop.stores)
    bytes += std::min(loop.items(store), large.streamed) * item_bytes(store.type);
  return microkernels().moves.can_stream && !loop.stores[0].jumps &&
         (loop.body.reduces() || !loop.is_in_place()) && bytes >= large.streamed;
}

Traits traits_of(const Loop& loop, const Sizes& large) {
  const int64_t moved = loop.moved_bytes();
  // The order of a sum must not depend on the machine.
  const Caches caches = loop.body.reduces() || loop.collides() ? Caches{} : large.caches;
  Traits traits{.schedule = loop.has_rows() ? schedule(loop) : Schedule{.store_pass = 1}};
  traits.walks = traits.schedule.walks();
  traits.work = moved + loop.body.work(kCostlyStepBytes) * std::min(loop.size(), int64_t{1} << 48);
  traits.uncached = moved >= large.uncached;
  traits.streams = traits.uncached && should_stream(loop, large);
  // Prefetching only slows a loop whose operands the last cache holds (permutes benchmark, Zen 5).
  traits.fetches = moved >= caches.shared_bytes * 3 / 4;
  traits.core_cache_bytes = caches.core_bytes;
  return traits;
}

std::unique_ptr<const Plan> build_usual(const Loop& loop, const Traits& traits,
                                        TilingRequest request) {
  for (; request.squeeze <= kMaxSqueeze; ++request.squeeze) {
    if (auto plan = build_plan(loop, traits, choose_tiling(loop, request), loop.extents))
      return plan;
  }
  throw std::logic_error("[mlx_strided] a plan must fit in 1 MiB of scratch, got " +
                         std::to_string(loop.body.steps.size()) + " steps that do not.");
}

// Axes, innermost first. Lanes run along the first.
using Order = std::vector<int>;

// Lanes may follow any large operand, or any long axis.
std::vector<Order> orders_of(const Loop& loop, const std::vector<Traversal>& accesses) {
  std::vector<Order> orders;
  const auto add = [&](Order order) {
    for (int axis = loop.rank() - 1; axis >= 0; --axis) {
      if (std::ranges::count(order, axis) == 0) order.push_back(axis);
    }
    const bool folds_columns = order[0] >= loop.kept_rank;
    std::ranges::stable_partition(
        order, [&](int axis) { return (axis >= loop.kept_rank) == folds_columns; });
    if (orders.size() < kMaxOrders) find_or_add(orders, order);
  };
  for (const Traversal& access : accesses) {
    if (access.reuse == 1 || access.is_store) add(access.axes);
  }
  for (int axis = loop.rank() - 1; axis >= 0; --axis) {
    if (loop.extents[axis] >= kChunkItems) add({axis});
  }
  return orders;
}

// Another way to tile a loop, for when the usual one is slow.
struct Alternative {
  Loop loop;  // the same, with its axes in another order
  CpuTiling tiling;
  double cycles;  // expected, for each item

  [[nodiscard]] std::unique_ptr<const Plan> build(const Traits& traits) const {
    return build_plan(loop, traits, tiling, loop.extents);
  }
};

// The quickest first.
std::vector<Alternative> rank_alternatives(const Loop& loop, const Traits& traits,
                                           TilingRequest request) {
  const std::vector<Traversal> accesses = traversals_of(loop, request.streams);
  std::vector<Alternative> ranked;
  for (Order& order : orders_of(loop, accesses)) {
    request.folds_columns = order[0] >= loop.kept_rank;
    std::ranges::reverse(order);
    std::ranges::stable_partition(order, [&](int axis) { return axis < loop.kept_rank; });
    Loop ordered = loop;
    select_axes(ordered, order);
    for (const bool searches_runs : {false, true}) {
      if (searches_runs && accesses.size() > kMaxSearchedOperands) break;
      request.searches_runs = searches_runs;
      const CpuTiling tiling = choose_tiling(ordered, request);
      if (const auto trial = build_plan(ordered, traits, tiling, tiling.tile))
        ranked.push_back({ordered, tiling, estimate(ordered, *trial).expected});
    }
  }
  std::ranges::stable_sort(ranked, {}, &Alternative::cycles);
  return ranked;
}

TilingRequest request_for(const Traits& traits) {
  return {traits.walks, traits.uncached, traits.streams, traits.core_cache_bytes};
}

// Null unless a tile that fits L1, beside the next, still has long runs of memory.
std::unique_ptr<const Plan> build_small(const Loop& loop, const Traits& traits) {
  int64_t bytes_per_item = 0;
  for (int i = 0; i < loop.operand_count(); ++i) bytes_per_item += item_bytes(loop.operand(i).type);
  TilingRequest request = request_for(traits);
  request.max_items = kSmallTileBytes / bytes_per_item;
  auto plan = build_usual(loop, traits, request);
  const auto has_long_runs = [&](const Traversal& access) {
    return access.reuse > 1 || Runs(plan->tiling.tile, access).bytes >= kMinSmallRunBytes;
  };
  return std::ranges::all_of(traversals_of(loop, false), has_long_runs) ? std::move(plan) : nullptr;
}

// A float reduction's bits depend on its tiles.
bool tiles_affect_values(const Body& body) {
  return std::ranges::any_of(body.steps, [](const Step& step) {
    return step.accumulates() && (!is_integer(step.type) || step.op == Op::ComplexMultiply);
  });
}

std::unique_ptr<const Plan> build_parted(const Loop& parted, Traits traits) {
  traits.schedule = schedule(parted);
  TilingRequest request = request_for(traits);
  request.folds_columns = false;
  request.is_parted = traits.is_parted = true;
  return build_usual(parted, traits, request);
}

Loop with_adapted_folds(const Loop& loop, const Sizes& large) {
  if (loop.reduced_size() > kMaxNarrowTerms) return widen_totals(loop);
  const bool unrolls = loop.body.reduces() && loop.moved_bytes() >= large.uncached &&
                       loop.reduced_size() <= kMaxUnrolledRow;
  return unrolls ? unroll_rows(loop).value_or(loop) : loop;
}

// A scan from the end is one from the start of the reversed rows.
void reverse_rows(Loop& loop) {
  for (int i = 0; i < loop.operand_count(); ++i) {
    int64_t& stride = loop.operand(i).strides_bytes.back();
    loop.operand(i).offset_bytes += stride * (loop.extents.back() - 1);
    stride = -stride;
  }
}

}  // namespace

Loop adapted(const Loop& loop, const Sizes& large) {
  Loop summed = with_adapted_folds(loop, large);
  if (const Step* scan = loop.body.first_scan(); scan != nullptr && scan->is_reversed())
    reverse_rows(summed);
  return loop.is_indexed() ? with_indexed_rows(summed) : summed;
}

std::unique_ptr<const Plan> first_plan(const Loop& loop, const Overrides& overrides,
                                       const Sizes& large) {
  const Traits traits = traits_of(loop, large);
  if (const std::optional<Loop> parted = with_parted_rows(loop))
    return build_parted(*parted, traits);
  TilingRequest request = request_for(traits);
  request.map_kind = overrides.map_kind;
  auto usual = build_usual(loop, traits, request);
  if (loop.moved_bytes() < large.searched || traits.walks > 1 || overrides.map_kind) return usual;
  const auto [floor, expected] = estimate(loop, *usual);
  if (expected < floor * kMinAwkwardness) return usual;
  const std::vector<Alternative> ranked = rank_alternatives(loop, traits, request);
  if (ranked.empty() || ranked[0].cycles >= expected * kMaxAlternativeFraction) return usual;
  auto faster = ranked[0].build(traits);
  return faster ? std::move(faster) : std::move(usual);
}

bool is_worth_tuning(const Loop& loop) { return loop.moved_bytes() >= Sizes{}.uncached; }

std::vector<std::unique_ptr<const Plan>> candidate_plans(const Loop& loop, const Plan& first,
                                                         const Sizes& large) {
  std::vector<std::unique_ptr<const Plan>> candidates;
  if (tiles_affect_values(loop.body) || loop.collides() || first.segments > 1) return candidates;
  const auto add = [&](std::unique_ptr<const Plan> plan) {
    const auto repeats = [&](const auto& other) {
      return other->tiling == plan->tiling && other->streams == plan->streams;
    };
    // A slice of a plan with segments does only a part of its work, and so would seem quick.
    if (plan && plan->segments == 1 && !repeats(&first) &&
        std::ranges::none_of(candidates, repeats))
      candidates.push_back(std::move(plan));
  };
  const Traits traits = traits_of(loop, large);
  const TilingRequest request = request_for(traits);
  if (auto tiling = traits.streams ? following_tiling(loop) : std::nullopt)
    add(build_plan(loop, traits, *std::move(tiling), loop.extents));
  add(build_small(loop, traits));
  auto usual = build_usual(loop, traits, request);
  const auto [floor, expected] = estimate(loop, *usual);
  add(std::move(usual));
  if (traits.walks == 1 && expected >= floor * kMinTimedAwkwardness) {
    for (const Alternative& alternative : rank_alternatives(loop, traits, request)) {
      if (std::ssize(candidates) < kMaxCandidatePlans - 1 &&
          alternative.cycles < expected * kMaxCandidateFraction)
        add(alternative.build(traits));
    }
  }
  if (traits.streams) {
    Traits cached = traits;
    cached.streams = false;
    TilingRequest cached_request = request_for(cached);
    // A loop too small to prefetch may stay in the last cache.
    cached_request.uncached = traits.fetches;
    add(build_usual(loop, cached, cached_request));
  }
  return candidates;
}

}  // namespace strided::cpu
