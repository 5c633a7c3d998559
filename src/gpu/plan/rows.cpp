#include "gpu/plan/rows.h"

#include <algorithm>
#include <bit>

namespace strided::gpu {
namespace {

// What a thread loads before it uses any of it. With less, an H100 waits on latency; with more,
// registers limit its threads (`layouts` and `blocks`).
constexpr int kMapBytesInFlight = 32;
// Each thread loads every scalar, which must not outnumber its runs (benchmarks/sparse.py).
constexpr int kBytesForEachScalar = 8;
constexpr int kMaxRunsInFlight = 16;
// With the neighbours of a stencil, which add nothing to the bytes in flight
// (benchmarks/indexing.py).
constexpr int kMaxHeldWords = 96;

int widest_item(const Loop& loop, int axis) {
  int widest = 1;
  for (int i = 0; i < loop.operand_count(); ++i) {
    const Operand& operand = loop.operand(i);
    if (!operand.moves_along(axis) || operand.buffer == kNoBuffer || !is_bulky(loop, operand))
      continue;
    widest = std::max(widest,
                      item_bytes(operand.type) * std::max(1, access_along(loop, i, axis, 2).ways));
  }
  return widest;
}

int runs_in_flight(const Loop& loop, int run) {
  if (loop.rank() == 0) return 1;
  int bytes = 0;
  int scalars = 0;
  int64_t held = 0;
  for (const Operand& load : loop.loads) {
    scalars += loop.items(load) == 1 ? 1 : 0;
    if (load.buffer == kNoBuffer || !load.moves_along(loop.rank() - 1)) continue;
    held += ceil_div(item_bytes(load.type) * run, kWordBytes);
    if (!is_neighbour(loop, load) && is_bulky(loop, load)) bytes += item_bytes(load.type) * run;
  }
  const auto by_registers = static_cast<int>(kMaxHeldWords / std::max<int64_t>(held, 1));
  const int by_bytes = (kMapBytesInFlight + scalars * kBytesForEachScalar) /
                       std::max(bytes, item_bytes(loop.stores[0].type) * run);
  const int by_code = kMaxUnrolledSteps / (static_cast<int>(loop.body.steps.size()) * run);
  return static_cast<int>(std::bit_floor<unsigned>(
      std::clamp(std::min({by_bytes, by_code, by_registers}), 1, kMaxRunsInFlight)));
}

}  // namespace

int rows_run(const Loop& loop, const DeviceLimits& limits) {
  if (loop.rank() == 0) return 1;
  const int axis = loop.rank() - 1;
  const int widest = widest_item(loop, axis);
  // Three operands woven together still fill whole words with two items each.
  int run = std::max(static_cast<int>(std::bit_floor<unsigned>(kMaxAccessBytes / widest)),
                     widest % 3 == 0 ? 2 : 1);
  for (; run > 1; run /= 2) {
    bool fits = loop.extents[axis] % run == 0;
    for (int i = 0; fits && i < loop.operand_count(); ++i) {
      const Operand& operand = loop.operand(i);
      // Item by item, a long run would make neighbouring threads touch distant bytes.
      fits = !operand.moves_along(axis) || !is_bulky(loop, operand) ||
             takes_runs(loop, i, axis, run, limits);
    }
    if (fits) break;
  }
  return run;
}

Launch plan_rows(const Loop& loop, const DeviceLimits& limits) {
  Launch launch(Skeleton::Rows, loop, limits);
  const int axis = loop.rank() - 1;
  const int run = rows_run(loop, limits);
  for (int i = 0; i < loop.operand_count(); ++i) {
    const Operand& operand = loop.operand(i);
    Access& access = launch.access[i] = access_along(loop, i, axis, run);
    // A small loop's kernel must serve other layouts too.
    if (axis < 0 || loop.size() < limits.min_items_for_own_kernel || i >= std::ssize(loop.loads) ||
        operand.jumps)
      continue;
    access.repeated = !operand.moves_along(axis);
    access.same_in_each_row =
        axis > 0 && loop.items(operand) <= (access.repeated ? 1 : loop.extents[axis]);
  }
  launch.find_twins();

  const int64_t runs = axis < 0 ? 1 : loop.extents[axis] / run;
  const int64_t rows = loop.kept_size() / (runs * run);
  const int in_flight = runs_in_flight(loop, run);
  int down = axis < 1 ? 1 : std::min(in_flight, in_flight >= 16 ? 4 : 2);
  // Neighbouring rows share their items, or the rows are too short for a thread's runs.
  const auto is_near = [&](const Operand& load) { return is_neighbour(loop, load); };
  if (axis > 0 && loop.size() >= limits.min_items_for_own_kernel &&
      (runs < in_flight / down || std::ranges::any_of(loop.loads, is_near)))
    down = in_flight;
  const int across = in_flight / down;
  // A long row is shared evenly among whole SIMD groups. Short rows are packed into a threadgroup.
  const int64_t threads_in_row = ceil_div(runs, across);
  const int64_t groups_x = ceil_div(threads_in_row, limits.max_threads);
  const int64_t threads_x =
      groups_x == 1 ? threads_in_row : ceil_div(threads_in_row, groups_x * kSimdWidth) * kSimdWidth;
  const int64_t threads_y = std::min(limits.max_threads / threads_x, ceil_div(rows, down));
  launch.set_grid({groups_x, ceil_div(rows, threads_y * down)},
                  {static_cast<int>(threads_x), static_cast<int>(threads_y)});

  launch.set_arguments(args::RowsArguments{.common = launch.common(),
                                           .step = launch.strides(axis),
                                           .outer = launch.axes(0, axis),
                                           .runs = runs,
                                           .rows = rows,
                                           .threads_x = threads_x,
                                           .threads_y = threads_y});
  launch.sizes = {{"kRun", run}, {"kAcross", across}, {"kDown", down}};
  launch.detail = std::to_string(rows) + " rows, runs of " + std::to_string(run);
  return launch;
}

}  // namespace strided::gpu
