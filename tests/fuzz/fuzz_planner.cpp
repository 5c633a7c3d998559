// Takes a random region through compile, bind_program and plan_for_gpu. Neither the loops
// nor the GPU's launches may read outside an input, or leave an item written other than once.
#include <stdexcept>

#include "ir/compile.h"
#include "random_region.h"
#include "replay.h"
#include "run_on_cpu.h"

namespace strided::fuzz {
namespace {

template <typename Visit>
void each_item(const Loop& loop, const Operand& operand, int axis, int64_t address, Visit visit) {
  if (axis == loop.rank()) return visit(address, item_bytes(operand.type));
  const bool is_folded = axis >= loop.kept_rank && !loop.varies_within_row(operand);
  for (int64_t k = 0; k < (is_folded ? 1 : loop.extents[axis]); ++k) {
    each_item(loop, operand, axis + 1, address + k * operand.strides_bytes[axis], visit);
  }
}

// The last `updates` loops write over the others.
void check_loops(const BoundProgram& bound, size_t updates, Ledger ledger) {
  for (const Loop& loop : bound.loops) {
    if (&loop + updates == bound.loops.data() + bound.loops.size()) ledger.begin_updates();
    for (int i = 0; i < loop.operand_count(); ++i) {
      const Operand& operand = loop.operand(i);
      const auto [begin, end] = span_of(operand, loop.extents);
      if (operand.buffer != kNoBuffer) ledger.touch(operand.buffer, begin, end - begin);
    }
    for (const Operand& store : loop.stores) {
      each_item(loop, store, 0, store.offset_bytes,
                [&](int64_t address, int bytes) { ledger.write(store.buffer, address, bytes); });
    }
  }
  ledger.finish();
}

// The dispatches follow one another through the grid, and each is within Metal's limits.
void check_dispatches(const Launch& launch, const DeviceLimits& limits) {
  const GroupGrid& grid = launch.grid;
  require(grid.threads[0] * grid.threads[1] <= limits.max_threads, "the threads fit a group");
  require(launch.threadgroup_bytes <= limits.threadgroup_bytes,
          "threadgroup memory fits the device");
  require(launch.loop.operand_count() <= kMaxSlots, "each operand has a slot");
  require(launch.wide || std::ranges::max(grid.groups) < int64_t{1} << 31,
          "an index can number the groups");
  const Dispatches dispatches(grid, limits);
  const int64_t last = dispatches.count() - 1;
  const auto end_of = [&](const GridPart& part) {
    const int64_t x = part.first[0] + part.groups[0];
    return x == grid.groups[0] ? std::array<int64_t, 2>{0, part.first[1] + part.groups[1]}
                               : std::array{x, part.first[1]};
  };
  for (const int64_t number :
       {int64_t{0}, last / 3, last / 2, std::max<int64_t>(last - 1, 0), last}) {
    const GridPart part = dispatches[number];
    require(part.groups[0] > 0 && part.groups[1] > 0 && part.groups[1] <= kMaxGroupsY &&
                uint64_t{part.groups[0]} * part.threads[0] <= UINT32_MAX,
            "a dispatch fits the grid's axes");
    require(number > 0 || part.first == std::array<int64_t, 2>{}, "no group is before the first");
    require(end_of(part) == (number < last ? dispatches[number + 1].first
                                           : std::array<int64_t, 2>{0, grid.groups[1]}),
            "a dispatch starts where the one before it ends");
    // A smaller budget may be less than the least that a threadgroup can do.
    require(part.share <= 1.0001 || limits.command_buffer_work < DeviceLimits{}.command_buffer_work,
            "a dispatch fits a command buffer");
  }
}

// Without a ledger, only the plans are checked.
void check_launches(const BoundProgram& bound, size_t updates, const DeviceLimits& limits,
                    const Overrides& overrides, std::optional<Ledger> ledger) {
  for (const Loop& loop : bound.loops) {
    if (ledger && &loop + updates == bound.loops.data() + bound.loops.size())
      ledger->begin_updates();
    Plan plan;
    try {
      plan = plan_for_gpu(loop, limits, overrides);
    } catch (const std::invalid_argument&) {
      return require(limits.argument_bytes < DeviceLimits{}.argument_bytes,
                     "a plan fits a real device");
    }
    if (std::getenv("STRIDED_FUZZ_SHOW") != nullptr)
      std::fprintf(stderr, "%s\n", plan.summary(limits).detail.c_str());
    if (ledger) ledger->new_scratch(plan.scratch_bytes);
    for (const Launch& launch : plan.launches) {
      check_dispatches(launch, limits);
      if (ledger) replay(launch, *ledger);
    }
  }
  if (ledger) ledger->finish();
}

void check(FuzzedDataProvider& bytes) {
  const DeviceLimits limits{.max_threads = bytes.PickValueInArray({256, 128, 64, 32}),
                            .threadgroup_bytes = bytes.PickValueInArray({16384, 49152}),
                            .held_bytes = bytes.PickValueInArray({64, 0}),
                            // The least makes tiles give way to other kernels.
                            .argument_bytes = bytes.PickValueInArray({4096, 4096, 700}),
                            .busy_groups = bytes.PickValueInArray({1024, 64, 4, 1}),
                            .min_items_for_own_kernel = bytes.PickValueInArray({0, 1 << 18}),
                            .command_buffer_work = bytes.PickValueInArray(
                                {DeviceLimits{}.command_buffer_work, int64_t{1} << 22})};
  Overrides overrides{.wide_indices = bytes.ConsumeIntegralInRange(0, 7) == 7};
  const int forced = bytes.ConsumeIntegralInRange(0, 3);
  if (forced >= 2) overrides.map_kind = forced == 2 ? KernelKind::Tiles : KernelKind::Rows;

  const bool vast = bytes.ConsumeBool();
  Case drawn = draw_case(bytes, vast);
  const Region region(std::move(drawn.code));
  const auto compiled = compile(region);
  const auto* programs = std::get_if<Programs>(&compiled);
  if (programs == nullptr) return;  // lowering would cut the region at the obstacle
  const Program& program = bytes.ConsumeBool() ? programs->back() : programs->front();
  const BoundProgram bound = bind_program(region, program, drawn.inputs, false);
  const size_t updates = program.parts.size() - program.base_parts;
  if (vast) return check_launches(bound, updates, {}, overrides, std::nullopt);

  for (size_t i = 0; i < bound.results.size(); ++i) {
    const Type type = region.nodes()[region.results()[i]].dtype.type;
    drawn.buffer_bytes.push_back(bound.results[i].stored_items * item_bytes(type));
  }
  Ledger ledger(drawn.buffer_bytes);
  for (size_t i = 0; i < bound.results.size(); ++i) {
    const Layout& layout = bound.results[i].layout;
    ledger.add_result(layout.buffer, layout.offset_bytes,
                      drawn.buffer_bytes[drawn.inputs.size() + i], bound.loops.size() == updates);
  }
  check_loops(bound, updates, ledger);
  check_launches(bound, updates, limits, overrides, ledger);
  const auto values = run_on_cpu(bound, drawn.buffer_bytes, overrides);
  if (programs->size() == 1) return;
  const BoundProgram other =
      bind_program(region, (*programs)[&program == programs->data() ? 1 : 0], drawn.inputs, false);
  const auto is_alike = [](const BoundResult& a, const BoundResult& b) {
    return a.layout == b.layout;
  };
  const auto collides = [](const Loop& loop) { return loop.collides(); };
  if (std::ranges::equal(bound.results, other.results, is_alike) &&
      std::ranges::none_of(bound.loops, collides))
    require(run_on_cpu(other, drawn.buffer_bytes, overrides) == values, "masks and pieces agree");
}

}  // namespace
}  // namespace strided::fuzz

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  FuzzedDataProvider bytes(data, size);
  strided::fuzz::check(bytes);
  return 0;
}
