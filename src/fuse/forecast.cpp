#include "fuse/forecast.h"

#include <algorithm>
#include <unordered_map>

#include "fuse/batch.h"
#include "gpu/pipelines.h"
#include "host/streams.h"
#include "ir/space.h"
#include "runtime/device.h"
#include "runtime/plan.h"
#include "runtime/settings.h"

namespace strided {
namespace {

// Where an array's items are, or will be.
struct Place {
  std::uintptr_t buffer;  // an address, or a small number for one that is yet to be allocated
  size_t buffer_bytes;
  int64_t offset_bytes;
  Dims strides;
  bool assumed;
};
using Places = std::vector<Place>;

RegionCode code_of_view(Node view, Words operand_shape) {
  const int32_t first = 0;
  view.args = {&first, 1};
  RegionCode code;
  append(code, {NodeKind::Input, {}, view.dtype, {}, operand_shape, {&first, 1}});
  append(code, view);
  return code;
}

class Forecaster {
 public:
  // False if the node has been seen, through a sibling, or only hands over a batch's result.
  bool follow(const mx::array& array, std::vector<ForecastRegion>& regions) {
    on_gpu_ = uses_gpu(array.primitive().stream());
    if (const Pick* pick = Pick::of(array)) {
      const auto batch = batches_.find(array.inputs()[0].id());
      if (batch != batches_.end())
        places_[array.id()] = batch->second[pick->first() + array.sibling_position()];
      return false;
    }
    if (seen_.find(array.id()) != IdMap::kAbsent) return false;
    for (const mx::array& sibling : array.siblings()) seen_.insert(sibling.id(), 0);
    Places results;
    if (const Batch* batch = Batch::of(array)) {
      for (const Batch::Member& member : batch->members()) {
        Places inputs;
        for (const int input : member.inputs) inputs.push_back(place_of(array.inputs()[input]));
        regions.push_back(predict(*member.primitive, inputs, results));
      }
      batches_[array.id()] = std::move(results);
    } else if (const Strided* own = Strided::of(array)) {
      Places inputs;
      for (const mx::array& input : array.inputs()) inputs.push_back(place_of(input));
      regions.push_back(predict(*own, inputs, results));
      const Arrays outputs = array.outputs();
      for (size_t i = 0; i < outputs.size(); ++i) places_[outputs[i].id()] = results[i];
    } else if (const auto meaning = meaning_of(array); meaning && !writes_memory(meaning->kind)) {
      std::vector<int32_t> params;
      read_params(array, meaning->kind, params);
      follow_view(array, meaning->kind, params);
    } else if (stock_name(array.primitive()) == "Depends") {
      for (const mx::array& output : array.outputs())
        places_[output.id()] = place_of(array.inputs()[output.sibling_position()]);
    } else if (is_split(array)) {
      for (const mx::array& piece : array.outputs()) {
        const mx::Shape start = start_of_piece(piece);
        std::vector<int32_t> params(start.begin(), start.end());
        params.resize(2 * start.size(), 1);
        follow_view(piece, NodeKind::Slice, params);
      }
    }
    return true;
  }

  Place place_of(const mx::array& array) const {
    if (const auto found = places_.find(array.id()); found != places_.end()) return found->second;
    if (array.status() == mx::array::unscheduled || array.size() == 0)
      return {array.id(), array.nbytes(), 0, row_major_strides(shape_of(array)), array.size() != 0};
    return {reinterpret_cast<std::uintptr_t>(array.data_shared_ptr().get()), array.buffer_size(),
            array.offset() + gpu::skew_of(array),
            Dims(array.strides().begin(), array.strides().end()), false};
  }

 private:
  // Binds the region as evaluation will, and adds where its results will be.
  BoundProgram bind(const Executable& executable, const Places& inputs, Places& results) {
    const Region& region = executable.region;
    std::vector<Layout> layouts;
    std::unordered_map<std::uintptr_t, int> numbers;
    for (const Place& input : inputs) {
      const int number = numbers.try_emplace(input.buffer, layouts.size()).first->second;
      layouts.push_back({number, input.offset_bytes, input.strides});
    }
    BoundProgram bound =
        bind_cheapest(region, executable.programs(), layouts,
                      !inputs.empty() && may_alias(region, inputs[0].buffer_bytes), on_gpu_);
    for (size_t i = 0; i < bound.results.size(); ++i) {
      const Layout& layout = bound.results[i].layout;
      Place owner{++new_buffers_, static_cast<size_t>(region.nodes()[region.results()[i]].bytes())};
      if (layout.buffer < std::ssize(inputs)) owner = inputs[layout.buffer];
      results.push_back({owner.buffer, owner.buffer_bytes, layout.offset_bytes, layout.strides,
                         std::ranges::any_of(inputs, &Place::assumed)});
    }
    return bound;
  }

  ForecastRegion predict(const Strided& own, const Places& inputs, Places& results) {
    return {&own, bind(own.executable(), inputs, results),
            std::ranges::any_of(inputs, &Place::assumed)};
  }

  void follow_view(const mx::array& array, NodeKind kind, Words params) {
    const RegionCode code =
        code_of_view({kind, {}, to_dtype(array.dtype()), {}, shape_of(array), params},
                     shape_of(array.inputs()[0]));
    Places results;
    const Executable executable(code);
    if (executable.obstacles() == nullptr) {
      bind(executable, {place_of(array.inputs()[0])}, results);
      places_[array.id()] = results[0];
    } else if (kind == NodeKind::Window) {  // it crosses its operand's rows
      places_[array.id()] = {
          array.id(), array.nbytes(), 0, {params.begin(), params.end() - 1}, true};
    }
  }

  std::unordered_map<std::uintptr_t, Place> places_;
  std::unordered_map<std::uintptr_t, Places> batches_;
  IdMap seen_;  // the siblings of the nodes so far
  std::uintptr_t new_buffers_ = 0;
  bool on_gpu_ = false;  // the node in hand
};

Forecaster follow_all(ArrayRefs arrays, const auto& visit) {
  Walk walk;
  walk.run(arrays, {});
  Forecaster forecaster;
  for (auto vertex = walk.order.rbegin(); vertex != walk.order.rend(); ++vertex) {
    const mx::array& array = *walk.vertices[*vertex].array;
    std::vector<ForecastRegion> regions;
    if (forecaster.follow(array, regions)) visit(array, regions);
  }
  return forecaster;
}

}  // namespace

void forecast(ArrayRefs arrays,
              const std::function<void(const mx::array&, std::span<const ForecastRegion>)>& visit) {
  follow_all(arrays, visit);
}

std::function<Dims(const mx::array&)> forecast_strides(ArrayRefs arrays) {
  return [forecaster = follow_all(arrays, [](const auto&...) {})](const mx::array& array) {
    return forecaster.place_of(array).strides;
  };
}

std::optional<Dims> strides_of_view(const Node& view, Words shape, const Dims& strides) {
  const Executable executable(code_of_view(view, shape));
  if (executable.obstacles() != nullptr) return std::nullopt;
  const BoundProgram bound =
      bind_cheapest(executable.region, executable.programs(), {{0, 0, strides}}, true, false);
  return bound.loops.empty() ? std::optional(bound.results[0].layout.strides) : std::nullopt;
}

void compile_kernels_ahead(ArrayRefs arrays) {
  const mx::Stream stream = mx::default_stream(mx::default_device());
  if (!uses_gpu(stream)) return;
  const gpu::Device device = device_for(stream);
  if (!device.compile_ahead) return;
  std::vector<gpu::Source> sources;
  forecast(arrays, [&](const mx::array& array, std::span<const ForecastRegion> regions) {
    if (array.primitive().stream().device != stream.device) return;
    for (const ForecastRegion& region : regions) {
      for (const Loop& loop : region.bound.loops) {
        try {
          std::ranges::move(
              gpu::write_kernels(loop, settings.overrides(), device, regions.size() > 1),
              std::back_inserter(sources));
        } catch (const std::invalid_argument&) {  // NOLINT(bugprone-empty-catch)
          // The real strides may fit.
        }
      }
    }
  });
  gpu::compile_ahead(sources, device);
}

}  // namespace strided
