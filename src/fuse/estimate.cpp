#include "fuse/estimate.h"

#include <algorithm>
#include <limits>

#include "fuse/cost.h"
#include "host/streams.h"
#include "ir/space.h"
#include "loop/simplify.h"

namespace strided {
namespace {

// In bytes, for one item. An H100 issues ten instructions in the time of a byte, and hides some
// of them behind its loads. A CPU runs each step as a loop of its own.
constexpr double kStepOnGpu = 1.0 / 16;
constexpr double kStepOnCpu = 1.0 / 4;
constexpr double kStepsInCostlyOne = 16;
// A map computes a value that repeats once for each run of about this many items.
constexpr double kRunItems = 8;
// A longer row is read from memory by each pass.
constexpr double kMaxRowBytesOnChip = 64 << 10;
// Rows that lie side by side are worked on together.
constexpr double kRowsSideBySide = 32;

bool rows_stay_on_chip(const Loop& loop) {
  double bytes = 0;
  for (const Operand& load : loop.loads) {
    if (load.buffer == kNoBuffer || loop.items(load) < loop.size()) continue;
    const bool runs_across = axes_by_stride(load)[0] < loop.kept_rank;
    bytes += item_bytes(load.type) * (runs_across ? kRowsSideBySide : 1);
  }
  return bytes * static_cast<double>(loop.reduced_size()) <= kMaxRowBytesOnChip;
}

double bytes_read_again(const Loop& loop) {
  if (!loop.body.reduces() || rows_stay_on_chip(loop)) return 0;
  const Body& body = loop.body;
  const Schedule when = schedule(loop);
  double bytes = 0;
  for (const Operand& load : loop.loads) bytes -= static_cast<double>(loop.bytes(load));
  for (int pass = 1; pass <= when.walks(); ++pass) {
    std::vector<int> roots = pass == when.walks() ? body.results : std::vector<int>{};
    for (size_t i = 0; i < body.steps.size(); ++i) {
      if (body.steps[i].kind == StepKind::Reduce && when.pass[i] == pass)
        roots.push_back(body.steps[i].args[0]);
    }
    const std::vector<bool> needed = body.needed_by(roots, false);
    for (size_t i = 0; i < needed.size(); ++i) {
      if (needed[i] && body.steps[i].kind == StepKind::Load)
        bytes += static_cast<double>(loop.bytes(loop.loads[body.steps[i].args[0]]));
    }
  }
  return bytes;
}

double steps_run(const Loop& loop) {
  std::vector<Operand> variations;  // their strides are 0 where a step's value repeats
  const double fewest = loop.body.reduces() ? 0 : static_cast<double>(loop.size()) / kRunItems;
  double total = 0;
  for (const Step& step : loop.body.steps) {
    Operand own{.strides_bytes = Dims(loop.rank())};
    if (step.kind == StepKind::Load) own = loop.loads[step.args[0]];
    for (int arg = 0; arg < step.arity(); ++arg) {
      for (int axis = 0; axis < loop.rank(); ++axis)
        own.strides_bytes[axis] |= variations[step.args[arg]].strides_bytes[axis];
    }
    const double items = std::max(static_cast<double>(loop.items(own)), fewest);
    if (step.arity() > 0) total += items * (is_costly(step) ? kStepsInCostlyOne : 1);
    if (step.kind == StepKind::Reduce)
      std::fill(own.strides_bytes.begin() + loop.kept_rank, own.strides_bytes.end(), 0);
    variations.push_back(std::move(own));
  }
  return total;
}

}  // namespace

double estimate_cost(const Executable& executable, const mx::Stream& stream) {
  if (executable.obstacles() != nullptr) return std::numeric_limits<double>::infinity();
  std::vector<Layout> inputs;
  for (const Node& node : executable.region.nodes()) {
    if (node.kind == NodeKind::Input)
      inputs.push_back({node.params[0], 0, row_major_strides(node.shape)});
  }
  const bool on_gpu = uses_gpu(stream);
  double cost = 0;
  for (const Loop& loop :
       bind_program(executable.region, executable.program(), inputs, true).loops) {
    cost += static_cast<double>(CostRule::launch_bytes(on_gpu) + loop.moved_bytes()) +
            bytes_read_again(loop) + steps_run(loop) * (on_gpu ? kStepOnGpu : kStepOnCpu);
  }
  return cost;
}

}  // namespace strided
