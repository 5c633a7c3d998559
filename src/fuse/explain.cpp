#include "fuse/explain.h"

#include <algorithm>
#include <array>
#include <sstream>
#include <unordered_map>

#include "fuse/primitive.h"
#include "fuse/summary.h"
#include "gpu/pipelines.h"
#include "host/nodes.h"
#include "host/streams.h"
#include "ir/space.h"
#include "mlx/utils.h"
#include "runtime/device.h"
#include "runtime/plan.h"
#include "runtime/settings.h"

namespace strided {
namespace {

constexpr std::array kBoundaryTexts{
    "a reshape mixes the axes that the kernel runs along",
    "a reduction would be repeated, or runs along other axes",
    "its pieces cross a reduced axis, or are too many",
    "a costly step would be computed several times over",
    "the region is at its size limit",
    "already evaluated",
    "an argument of the call",
    "held by the caller, or used by another region",
    "not an op that mlx_strided runs",
    "on another stream",
};
static_assert(kBoundaryTexts.size() == static_cast<size_t>(Boundary::OtherStream) + 1);

// Where an array's items are, or will be.
struct Forecast {
  const void* buffer;
  size_t buffer_bytes;
  int64_t offset_bytes;
  Dims strides;
  bool assumed;
};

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

// Follows layouts through a pending graph.
class Forecaster {
 public:
  // Calls `visit(array, bound)` for each node in running order. `bound` is null unless it is ours.
  void follow(ArrayRefs arrays, const auto& visit) {
    Walk walk;
    walk.run(arrays, {});
    for (auto vertex = walk.order.rbegin(); vertex != walk.order.rend(); ++vertex) {
      const mx::array& array = *walk.vertices[*vertex].array;
      if (forecasts_.contains(array.id())) continue;  // another result of the same region
      if (const Strided* own = Strided::of(array)) {
        const BoundProgram bound = predict(own->executable(), array);
        visit(array, &bound);
        continue;
      }
      if (const auto meaning = meaning_of(array); meaning && !writes_memory(meaning->kind)) {
        std::vector<int32_t> params;
        read_params(array, meaning->kind, params);
        follow_view(array, meaning->kind, params);
      } else if (is_split(array)) {
        const mx::Shape start = start_of_piece(array);
        std::vector<int32_t> params(start.begin(), start.end());
        params.resize(2 * start.size(), 1);
        follow_view(array, NodeKind::Slice, params);
      }
      visit(array, nullptr);
    }
  }

  [[nodiscard]] bool has_assumed(const mx::array& array) const {
    return forecasts_.at(array.id()).assumed;
  }

 private:
  Forecast forecast(const mx::array& array) const {
    if (const auto found = forecasts_.find(array.id()); found != forecasts_.end())
      return found->second;
    if (array.status() == mx::array::unscheduled || array.size() == 0) {
      return {&array.shape(), array.nbytes(), 0, row_major_strides(shape_of(array)),
              array.size() != 0};
    }
    return {array.data_shared_ptr().get(), array.buffer_size(),
            array.offset() + gpu::skew_of(array),
            Dims(array.strides().begin(), array.strides().end()), false};
  }

  // Binds the region as evaluation will, and notes where its result will be.
  BoundProgram predict(const Executable& executable, const mx::array& array) {
    std::vector<Forecast> inputs;
    std::vector<Layout> layouts;
    std::unordered_map<const void*, int> numbers;
    bool assumed = false;
    for (const mx::array& input : array.inputs()) {
      const Forecast& known = inputs.emplace_back(forecast(input));
      const int number = numbers.try_emplace(known.buffer, layouts.size()).first->second;
      layouts.push_back({number, known.offset_bytes, known.strides});
      assumed = assumed || known.assumed;
    }
    BoundProgram bound = bind_program(executable.region, executable.program(), layouts,
                                      may_alias(executable.region, inputs[0].buffer_bytes));
    const Arrays outputs = bound.results.size() == 1 ? Arrays{array} : array.outputs();
    for (size_t i = 0; i < outputs.size(); ++i) {
      const Layout& layout = bound.results[i].layout;
      Forecast result{&outputs[i].shape(), outputs[i].nbytes()};
      if (layout.buffer < std::ssize(inputs)) result = inputs[layout.buffer];
      forecasts_[outputs[i].id()] = {result.buffer, result.buffer_bytes, layout.offset_bytes,
                                     layout.strides, assumed};
    }
    return bound;
  }

  void follow_view(const mx::array& array, NodeKind kind, Words params) {
    const Dtype dtype = to_dtype(array.dtype());
    const int32_t first = 0;
    RegionCode code;
    append(code, {NodeKind::Input, {}, dtype, {}, shape_of(array.inputs()[0]), {&first, 1}});
    append(code, {kind, {}, dtype, {&first, 1}, shape_of(array), params});
    predict(Executable(code), array);
  }

  std::unordered_map<std::uintptr_t, Forecast> forecasts_;
};

void describe(const mx::array& array, const BoundProgram& bound, NodeReport& report) {
  const Strided& own = *Strided::of(array);
  report.lowered = true;
  report.stock_bytes = stock_bytes(own.region());
  for (const Node& node : own.region().nodes()) {
    if (node.kind != NodeKind::Input && node.kind != NodeKind::Results)
      report.replaces.emplace_back(node.name());
  }
  for (const Boundary boundary : own.boundaries())
    report.boundaries.emplace_back(kBoundaryTexts[static_cast<int>(boundary)]);
  for (const Loop& loop : bound.loops) {
    report.kernels.push_back({summarize_loop(own.region(), loop, array.primitive().stream()),
                              describe_steps(loop.body)});
    report.bytes_moved += loop.moved_bytes();
  }
}

}  // namespace

std::vector<NodeReport> explain(ArrayRefs arrays) {
  Forecaster forecaster;
  std::vector<NodeReport> reports;
  forecaster.follow(arrays, [&](const mx::array& array, const BoundProgram* bound) {
    std::ostringstream dtype;
    dtype << array.dtype();
    reports.push_back(
        {array.primitive().name(), {array.shape().begin(), array.shape().end()}, dtype.str()});
    if (bound == nullptr) return;
    describe(array, *bound, reports.back());
    reports.back().assumed_dense = forecaster.has_assumed(array);
  });
  return reports;
}

void compile_kernels_ahead(ArrayRefs arrays) {
  const mx::Stream stream = mx::default_stream(mx::default_device());
  if (!uses_gpu(stream)) return;
  const gpu::Device device = device_for(stream);
  if (!device.compile_ahead) return;
  std::vector<gpu::Source> sources;
  Forecaster().follow(arrays, [&](const mx::array& array, const BoundProgram* bound) {
    if (bound == nullptr || array.primitive().stream().device != stream.device) return;
    for (const Loop& loop : bound->loops) {
      try {
        std::ranges::move(gpu::write_kernels(loop, settings.overrides(), device),
                          std::back_inserter(sources));
      } catch (
          const std::invalid_argument&) {  // NOLINT(bugprone-empty-catch): the real strides may fit
      }
    }
  });
  gpu::compile_ahead(sources, device);
}

}  // namespace strided
