#include "fuse/explain.h"

#include <algorithm>
#include <array>
#include <sstream>

#include "fuse/batch.h"
#include "fuse/forecast.h"
#include "mlx/utils.h"
#include "runtime/plan.h"

namespace strided {
namespace {

constexpr std::array kBoundaryTexts{
    "a reshape mixes the axes that the kernel runs along",
    "a reduction would be repeated, or runs along other axes",
    "its pieces cross a reduced axis, or are too many",
    "a costly step would be computed several times over",
    "an update is stored into its array before anything reads that",
    "the region is at its size limit",
    "already evaluated",
    "an argument of the call",
    "held by the caller, or used by another region",
    "not an op that mlx_strided runs",
    "on another stream",
};
static_assert(kBoundaryTexts.size() == static_cast<size_t>(Boundary::OtherStream) + 1);

// Stock MLX reads the operands and writes the result of each node that is not a view.
int64_t stock_bytes(const Region& region) {
  Dims distinct;
  int64_t total = 0;
  for (const Node& node : region.nodes()) {
    const bool is_view = !writes_memory(node.kind) && node.kind != NodeKind::Input;
    distinct.push_back(is_view ? std::min(node.bytes(), distinct[node.args[0]]) : node.bytes());
    // A copy of what was just computed may well be free, so it is not counted.
    const bool free_copy =
        node.kind == NodeKind::Contiguous && writes_memory(region.nodes()[node.args[0]].kind);
    if (!writes_memory(node.kind) || free_copy || node.kind == NodeKind::Results) continue;
    total += node.bytes();
    for (const int arg : node.args) total += distinct[arg];
  }
  return total;
}

bool is_same(const KernelReport& a, const KernelReport& b) {
  return a.plan.detail == b.plan.detail && a.steps == b.steps;
}

// The regions of a batch have the same ops, so the first stands for all. Their kernels may differ.
void describe(std::span<const ForecastRegion> regions, const mx::Stream& stream,
              NodeReport& report) {
  const Strided& first = *regions[0].primitive;
  report.lowered = true;
  for (const Node& node : first.region().nodes()) {
    if (node.kind != NodeKind::Input && node.kind != NodeKind::Results)
      report.replaces.emplace_back(node.name());
  }
  for (const Boundary boundary : first.boundaries())
    report.boundaries.emplace_back(kBoundaryTexts[static_cast<int>(boundary)]);

  std::vector<std::pair<std::vector<KernelReport>, int>> alike;
  for (const auto& [own, bound, assumed_dense] : regions) {
    report.stock_bytes += stock_bytes(own->region());
    report.assumed_dense = report.assumed_dense || assumed_dense;
    std::vector<KernelReport> kernels;
    for (const Loop& loop : bound.loops) {
      kernels.push_back({summarize_loop(own->region(), loop, stream), describe_steps(loop.body)});
      report.bytes_moved += loop.moved_bytes();
    }
    auto known = std::ranges::find_if(alike, [&](const auto& other) {
      return std::ranges::equal(other.first, kernels, is_same);
    });
    if (known == alike.end()) known = alike.emplace(known, std::move(kernels), 0);
    ++known->second;
  }
  for (auto& [kernels, count] : alike) {
    for (KernelReport& kernel : kernels) {
      if (regions.size() > 1) {
        kernel.plan.detail +=
            ", for " + std::to_string(count) + " of " + std::to_string(regions.size()) + " regions";
      }
      report.kernels.push_back(std::move(kernel));
    }
  }
}

}  // namespace

std::vector<NodeReport> explain(ArrayRefs arrays) {
  std::vector<NodeReport> reports;
  forecast(arrays, [&](const mx::array& array, std::span<const ForecastRegion> regions) {
    const Batch* batch = Batch::of(array);
    const auto [shape, dtype] = batch != nullptr ? batch->members()[0].results[0]
                                                 : Batch::Result{array.shape(), array.dtype()};
    std::ostringstream dtype_name;
    dtype_name << dtype;
    reports.push_back({array.primitive().name(), {shape.begin(), shape.end()}, dtype_name.str()});
    if (!regions.empty()) describe(regions, array.primitive().stream(), reports.back());
  });
  return reports;
}

}  // namespace strided
