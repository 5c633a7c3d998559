#include "fuse/explain.h"

#include <algorithm>
#include <sstream>

#include "fuse/batch.h"
#include "fuse/forecast.h"
#include "mlx/utils.h"
#include "runtime/plan.h"

namespace strided {
namespace {

// The op that says most about a region's kernel.
std::string_view leading_op(const Region& region) {
  const auto weight = [](const Node& node) {
    const bool leads = node.kind == NodeKind::RandomBits || node.kind > NodeKind::Results;
    return std::pair(leads, leads ? node.kind : NodeKind::Input);
  };
  const Node& leader = *std::ranges::max_element(region.nodes(), {}, weight);
  if (weight(leader).first) return leader.name();
  return std::ranges::any_of(region.nodes(), is_elementwise, &Node::kind) ? "Elementwise" : "Copy";
}

bool is_same(const KernelReport& a, const KernelReport& b) {
  return a.plan.detail == b.plan.detail && a.steps == b.steps;
}

// The regions of a batch have the same ops, so the first stands for all. Their kernels may differ.
void describe(const mx::array& array, std::span<const ForecastRegion> regions, NodeReport& report) {
  const mx::Stream& stream = array.primitive().stream();
  const Strided& first = *regions[0].primitive;
  report.lowered = true;
  report.primitive = leading_op(first.region());
  for (const Node& node : first.region().nodes()) {
    if (node.kind != NodeKind::Input && node.kind != NodeKind::Results)
      report.replaces.emplace_back(node.name());
  }
  const Batch* batch = Batch::of(array);
  for (size_t i = 0; i < first.boundaries().size(); ++i) {
    const mx::array& input = array.inputs()[batch != nullptr ? batch->members()[0].inputs[i] : i];
    report.boundaries.push_back(describe_boundary(first.boundaries()[i], input));
  }

  std::vector<std::pair<std::vector<KernelReport>, int>> alike;
  for (const auto& [own, bound, assumed_dense] : regions) {
    report.assumed_dense = report.assumed_dense || assumed_dense;
    std::vector<KernelReport> kernels;
    for (const Loop& loop : bound.loops) {
      kernels.push_back({summarize_loop(own->region(), loop, stream), describe_steps(loop.body)});
      report.work.bytes += loop.moved_bytes();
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
  report.work.launches = std::ssize(report.kernels);
}

void describe_stock(const mx::array& array, const std::function<Dims(const mx::array&)>& strides_of,
                    NodeReport& report) {
  // Its own name lists its ops.
  report.primitive = as_compiled(array.primitive()) != nullptr ? "Compiled" : report.name;
  StockGraph alone(std::ref(strides_of));
  alone.add(array);
  report.work = alone.compiled_work({})[0];
}

}  // namespace

std::vector<NodeReport> explain(ArrayRefs arrays) {
  std::vector<NodeReport> reports;
  const std::function<Dims(const mx::array&)> strides_of = forecast_strides(arrays);
  StockGraph stock(std::ref(strides_of));
  forecast(arrays, [&](const mx::array& array, std::span<const ForecastRegion> regions) {
    const Batch* batch = Batch::of(array);
    const auto [shape, dtype] = batch != nullptr ? batch->members()[0].results[0]
                                                 : Batch::Result{array.shape(), array.dtype()};
    std::ostringstream dtype_name;
    dtype_name << dtype;
    reports.push_back({array.primitive().name(), {shape.begin(), shape.end()}, dtype_name.str()});
    stock.add(array);
    if (regions.empty()) return describe_stock(array, strides_of, reports.back());
    describe(array, regions, reports.back());
  });
  const std::vector<Work> shares = stock.compiled_work(arrays);
  for (size_t i = 0; i < reports.size(); ++i) reports[i].stock = shares[i];
  return reports;
}

}  // namespace strided
