#include "runtime/plan.h"

#include <algorithm>

#include "host/memory.h"
#include "host/streams.h"
#include "runtime/device.h"
#include "runtime/settings.h"

namespace strided {
namespace {

// As in MLX: a buffer is shared or donated only if it is at most this much too large.
constexpr size_t kSpareBytes = 16384;
constexpr size_t kBuffersCompared = 64;

// An empty input has no address, so it never stands for a buffer.
int buffer_number(std::span<const mx::array> inputs, size_t i) {
  for (size_t earlier = i - std::min(i, kBuffersCompared); earlier < i; ++earlier) {
    if (inputs[earlier].size() != 0 &&
        inputs[earlier].data_shared_ptr() == inputs[i].data_shared_ptr()) {
      return static_cast<int>(earlier);
    }
  }
  return static_cast<int>(i);
}

// MLX refuses float64 on a real GPU's stream, but not on one that is emulated.
bool runs_on_gpu(const Region& region, const mx::Stream& stream) {
  const auto is_double = [](const Node& node) { return node.dtype.type == Type::F64; };
  return uses_gpu(stream) && std::ranges::none_of(region.nodes(), is_double);
}

// A GPU joins a narrow item to an update by replacing the word around it.
bool replaces_words(const Region& region, const mx::Stream& stream) {
  return uses_gpu(stream) && item_bytes(region.root().dtype.type) < gpu::kWordBytes &&
         (region.has(NodeKind::Scatter) || region.has(NodeKind::ScatterAxis));
}

}  // namespace

int64_t origin_of(const mx::array& first_in_buffer, const mx::Stream& stream) {
  return uses_gpu(stream) ? -gpu::skew_of(first_in_buffer) : first_in_buffer.offset();
}

bool may_alias(const Region& region, size_t buffer_bytes) {
  return !region.has(NodeKind::Contiguous) || buffer_bytes <= region.root().bytes() + kSpareBytes;
}

void PlanKey::write(const Region& region, std::span<const mx::array> arrays, size_t holders,
                    const mx::Stream& stream) {
  gpu_index = stream.device.type == mx::Device::gpu ? stream.device.index : -1;
  forced_map_kind = settings.forced_map_kind;
  wide_indices = settings.wide_indices;
  limits_version = settings.limits_version;
  threads = cpu::thread_count();
  result_may_alias = false;
  inputs.resize(arrays.size());
  for (size_t i = 0; i < arrays.size(); ++i) {
    const mx::array& input = arrays[i];
    const size_t buffer_bytes = input.size() == 0 ? 0 : input.buffer_size();
    if (input.size() != 0) check_bounds(input, buffer_bytes);
    if (i == 0) result_may_alias = may_alias(region, buffer_bytes);
    Layout& layout = inputs[i];
    layout.buffer = buffer_number(arrays, i);
    const int64_t origin = origin_of(arrays[layout.buffer], stream);
    layout.offset_bytes = input.offset() - origin;
    layout.strides.assign(input.strides().begin(), input.strides().end());
    // A GPU binds a store at the start of a sector, which must lie in its buffer.
    layout.donatable =
        input.size() != 0 && origin >= 0 && is_donatable(input, holders) &&
        buffer_bytes <= region.root().size() * input.itemsize() + kSpareBytes &&
        (!replaces_words(region, stream) || (buffer_bytes - origin) % gpu::kWordBytes == 0);
  }
}

RegionPlan::RegionPlan(const Region& region, const Programs& programs, const PlanKey& key,
                       const mx::Stream& stream)
    : nodes(region.nodes().size()) {
  const BoundProgram bound =
      bind_cheapest(region, programs, key.inputs, key.result_may_alias, uses_gpu(stream));
  needs_whole_words = replaces_words(region, stream);
  for (const BoundResult& result : bound.results) {
    const Words shape = region.nodes()[region.results()[results.size()]].shape;
    const Dims& strides = result.layout.strides;
    results.push_back({result,
                       mx::Strides(strides.begin(), strides.end()),
                       {is_gapless(shape, strides), is_row_major(shape, strides),
                        is_column_major(shape, strides)}});
  }
  for (const Loop& loop : bound.loops) {
    if (runs_on_gpu(region, stream)) {
      gpu_kernels.push_back(gpu::prepare(loop, settings.overrides(), device_for(stream)));
      kinds.push_back(gpu_kernels.back().kind);
    } else {
      cpu_kernels.push_back(cpu::prepare(loop, settings.overrides()));
      kinds.push_back(cpu::summarize(*cpu_kernels.back()).kind);
    }
  }
}

PlanSummary summarize_loop(const Region& region, const Loop& loop, const mx::Stream& stream) {
  if (!runs_on_gpu(region, stream))
    return cpu::summarize(*cpu::prepare(loop, settings.overrides()));
  const gpu::DeviceLimits limits = device_for(stream).limits;
  return gpu::plan_for_gpu(loop, limits, settings.overrides()).summary(limits);
}

}  // namespace strided
