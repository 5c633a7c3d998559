#include "loop/estimate.h"

#include <algorithm>
#include <map>

#include "loop/simplify.h"

namespace strided {
namespace {

// In bytes, for one item. An H100 issues ten instructions in the time of a byte, and hides some
// of them behind its loads. A CPU runs each step as a loop of its own.
constexpr double kStepOnGpu = 1.0 / 16;
constexpr double kStepOnCpu = 1.0 / 4;
constexpr int64_t kStepsInCostlyOne = 16;
constexpr int64_t kStepsInGather = 3;
constexpr double kLaunchOnGpu = 4 << 20;
constexpr double kLaunchOnCpu = 4 << 10;
// Of the time to read an item from memory.
constexpr double kShareOfCachedRead = 1.0 / 8;
// An indexed loop has no tiles, so a load in another order uses little of each sector or line.
constexpr double kDisorderFactor = 4;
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
    const std::vector<bool> needed = steps_of_pass(loop, when, pass);
    for (size_t i = 0; i < needed.size(); ++i) {
      if (needed[i] && body.steps[i].load())
        bytes += static_cast<double>(loop.bytes(loop.loads[*body.steps[i].load()]));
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
    if (step.load()) own.strides_bytes = loop.loads[*step.load()].strides_bytes;
    for (int arg = 0; arg < step.arity(); ++arg) {
      for (int axis = 0; axis < loop.rank(); ++axis)
        own.strides_bytes[axis] |= variations[step.args[arg]].strides_bytes[axis];
    }
    const double items = std::max(static_cast<double>(loop.items(own)), fewest);
    const int64_t weight =
        step.kind == StepKind::Gather ? kStepsInGather : work_of(step, kStepsInCostlyOne);
    if (step.arity() > 0) total += items * static_cast<double>(weight);
    if (step.kind == StepKind::Scan) own.strides_bytes.back() = 1;
    if (step.kind == StepKind::Reduce)
      std::fill(own.strides_bytes.begin() + loop.kept_rank, own.strides_bytes.end(), 0);
    variations.push_back(std::move(own));
  }
  return total;
}

// Neighbours and windows that overlap come from the cache.
double bytes_moved(const Loop& loop) {
  struct Reads {
    double bytes;
    Span span;
  };
  std::map<int, Reads> buffers;
  double total = 0;
  for (const Operand& store : loop.stores) total += static_cast<double>(loop.bytes(store));
  for (const Operand& load : loop.loads) {
    const auto bytes = static_cast<double>(loop.bytes(load));
    const Span span = span_of(load, loop.extents);
    Reads& reads = buffers.try_emplace(load.buffer, Reads{0, span}).first->second;
    reads = {reads.bytes + bytes,
             {std::min(reads.span.begin, span.begin), std::max(reads.span.end, span.end)}};
    if (!loop.has_rows() && loop.rank() > 1 && loop.items(load) == loop.size() &&
        loop.is_indexed() && axes_by_stride(load)[0] != loop.rank() - 1)
      total += bytes * (kDisorderFactor - 1);
  }
  for (const auto& [buffer, reads] : buffers) {
    const double once =
        std::min(reads.bytes, static_cast<double>(reads.span.end - reads.span.begin));
    total += once + (reads.bytes - once) * kShareOfCachedRead;
  }
  return total;
}

}  // namespace

double estimate_cost(const Loop& loop, bool on_gpu) {
  return (on_gpu ? kLaunchOnGpu : kLaunchOnCpu) + bytes_moved(loop) + bytes_read_again(loop) +
         steps_run(loop) * (on_gpu ? kStepOnGpu : kStepOnCpu);
}

}  // namespace strided
