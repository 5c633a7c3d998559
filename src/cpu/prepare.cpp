// Chooses the kernel for a loop.
#include <algorithm>
#include <stdexcept>

#include "cpu/caches.h"
#include "cpu/estimate.h"
#include "cpu/kernel_builder.h"
#include "plan/cpu_alternatives.h"

namespace strided::cpu {
namespace {

// A loop that moves this much leaves little of its result in cache (permutes benchmark, on an EPYC
// whose L3 is shared with other machines).
constexpr int64_t kMinUncachedBytes = 12 << 20;
constexpr int64_t kMinStreamedBytes = 4 << 20;  // of its result
// Bytes that can be moved in the time of one step on one item (Zen 3, AVX2).
constexpr int64_t kCostlyStepWork = 16;
// A float32 total of so few terms is within 1e-6 of the sum of their magnitudes.
constexpr int64_t kMaxNarrowTerms = 16;
constexpr int kMaxSqueeze = 20;  // a tile is then one item
// Other tilings are tried if the usual one is this many times slower than its floor, and one is
// taken if it needs under this share of the time (sweep benchmark, Zen 5).
constexpr double kMinAwkwardness = 2;
constexpr double kMaxAlternativeShare = 0.9;
// Trying them takes about as long as moving a few MiB.
constexpr int64_t kMinSearchedBytes = 24 << 20;

// Gives long float32 sums and products a float64 total, and rounds that once.
Body widen_totals(const Loop& loop) {
  Body body{.constants = loop.body.constants};
  std::vector<int> moved;
  for (Step step : loop.body.steps) {
    for (int arg = 0; arg < step.arity(); ++arg) step.args[arg] = moved[step.args[arg]];
    const bool accumulates = step.op == Op::Add || step.op == Op::Multiply;
    if (step.kind == StepKind::Reduce && accumulates && step.type == Type::F32) {
      body.steps.push_back({StepKind::Reduce, Type::F64, step.op, step.args});
      step = {StepKind::Cast, Type::F32, {}, {static_cast<int>(body.steps.size()) - 1}};
    }
    moved.push_back(static_cast<int>(body.steps.size()));
    body.steps.push_back(step);
  }
  for (const int result : loop.body.results) body.results.push_back(moved[result]);
  return body;
}

int64_t bytes_moved(const Loop& loop) {
  int64_t bytes = 0;
  for (int i = 0; i < loop.operand_count(); ++i) {
    const Operand& operand = loop.operand(i);
    if (operand.buffer != kNoBuffer)
      bytes += std::min(loop.items(operand), int64_t{1} << 50) * item_bytes(operand.type);
  }
  return bytes;
}

bool should_stream(const Loop& loop) {
  const Operand& store = loop.stores[0];
  const bool in_place = std::ranges::count(loop.loads, store.buffer, &Operand::buffer) != 0;
  const int64_t bytes = std::min(loop.items(store), kMinStreamedBytes) * item_bytes(store.type) *
                        std::ssize(loop.stores);
  return leaves().moves.can_stream && !in_place && bytes >= kMinStreamedBytes;
}

int64_t work_of(const Loop& loop) {
  int64_t per_item = 0;
  for (const Step& step : loop.body.steps) {
    per_item += is_costly(step) ? kCostlyStepWork : 1;
  }
  return bytes_moved(loop) +
         per_item * std::min(loop.kept_size() * loop.reduced_size(), int64_t{1} << 48);
}

// The order of a sum must not depend on the machine.
Caches caches_for(const Loop& loop) { return loop.body.reduces() ? Caches{} : machine_caches(); }

Traits traits_of(const Loop& loop) {
  Schedule order = loop.body.reduces() ? schedule(loop) : Schedule{};
  const int walks = std::max(1, order.passes + (loop.varies_within_row(loop.stores[0]) ? 1 : 0));
  const int64_t moved = bytes_moved(loop);
  // Prefetching only slows a loop whose operands the last cache holds (permutes benchmark, Zen 5).
  const bool fetches = moved >= caches_for(loop).shared_bytes * 3 / 4;
  return {std::move(order), walks, work_of(loop), moved >= kMinUncachedBytes && should_stream(loop),
          fetches};
}

std::shared_ptr<const Kernel> build_usual(const Loop& loop, const Traits& traits,
                                          TilingRequest request) {
  for (; request.squeeze <= kMaxSqueeze; ++request.squeeze) {
    if (auto kernel = build_kernel(loop, traits, choose_tiling(loop, request), loop.extents))
      return kernel;
  }
  throw std::logic_error("[mlx_strided] a kernel must fit in 1 MiB of scratch, got " +
                         std::to_string(loop.body.steps.size()) + " steps that do not.");
}

// Null if no alternative is expected to take fewer than `cycles` for each item.
std::shared_ptr<const Kernel> build_faster(const Loop& loop, const Traits& traits,
                                           const TilingRequest& request, double cycles) {
  const std::vector<Alternative> alternatives = alternative_tilings(loop, request);
  const Alternative* best = nullptr;
  for (const Alternative& each : alternatives) {
    const auto trial = build_kernel(each.loop, traits, each.tiling, each.tiling.tile);
    const double expected = trial ? estimate(each.loop, *trial).expected : cycles;
    if (expected >= cycles) continue;
    cycles = expected;
    best = &each;
  }
  return best != nullptr ? build_kernel(best->loop, traits, best->tiling, best->loop.extents)
                         : nullptr;
}

std::shared_ptr<const Kernel> build(const Loop& loop, const Overrides& overrides) {
  const Traits traits = traits_of(loop);
  const int64_t moved = bytes_moved(loop);
  const TilingRequest request{traits.walks, moved >= kMinUncachedBytes, traits.streams,
                              caches_for(loop).core_bytes, overrides.map_kind};
  auto usual = build_usual(loop, traits, request);
  if (moved < kMinSearchedBytes || traits.walks > 1 || overrides.map_kind) return usual;
  const auto [floor, expected] = estimate(loop, *usual);
  if (expected < floor * kMinAwkwardness) return usual;
  auto faster = build_faster(loop, traits, request, expected * kMaxAlternativeShare);
  return faster ? faster : usual;
}

}  // namespace

std::shared_ptr<const Kernel> prepare(const Loop& loop, const Overrides& overrides) {
  thread_count();  // a bad setting throws here, not in run()
  if (kFirstOperandBase + loop.operand_count() > kMaxBases ||
      std::ssize(loop.body.steps) > kMaxSteps) {
    throw std::logic_error("[mlx_strided] a loop must be within kMaxOperands and kMaxSteps, got " +
                           std::to_string(loop.operand_count()) + " and " +
                           std::to_string(loop.body.steps.size()) + ".");
  }
  if (loop.reduced_size() <= kMaxNarrowTerms) return build(loop, overrides);
  return build({loop.extents, loop.kept_rank, loop.loads, loop.stores, widen_totals(loop)},
               overrides);
}

PlanSummary summarize(const Kernel& kernel) {
  const Tiling& tiling = kernel.tiling;
  std::string tile;
  for (const int64_t side : tiling.tile) tile += (tile.empty() ? "" : "x") + std::to_string(side);
  const int64_t tiles = kernel.grid.kept_tiles() * kernel.grid.tiles_per_row();
  std::string detail = instruction_set() + ", " + std::to_string(tiles) +
                       (tiles == 1 ? " tile of " : " tiles of ") + (tile.empty() ? "1" : tile);
  if (tiling.kind == KernelKind::Reduce) {
    detail += tiling.folds_columns ? ", lanes along rows" : ", lanes across rows";
    if (kernel.segments > 1) detail += ", " + std::to_string(kernel.segments) + " segments";
  }
  if (!kernel.footprints.empty()) detail += ", prefetching";
  if (kernel.streams) detail += ", streaming";
  return {tiling.kind, detail};
}

}  // namespace strided::cpu
