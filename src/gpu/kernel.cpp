#include "gpu/kernel.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "gpu/pipelines.h"
#include "gpu/source.h"

namespace strided::gpu {
namespace {

constexpr size_t kMaxBatchedForms = 4;

bool allows(const Pipeline& pipeline, const Launch& planned) {
  return planned.grid.threads[0] * planned.grid.threads[1] <= pipeline.max_threads;
}

BuiltLaunch finish(Launch planned, const Pipeline& pipeline, const DeviceLimits& limits) {
  BuiltLaunch launch{.pipeline = pipeline,
                     .arguments = std::vector<std::byte>(planned.argument_bytes()),
                     .word_bytes = planned.wide ? sizeof(uint64_t) : sizeof(uint32_t),
                     .dispatches = {planned.grid, limits}};
  write_words(planned.packed.words, launch.word_bytes, launch.arguments.data());
  const Loop& loop = planned.loop;
  auto word = planned.packed.scalar_words.begin();
  for (int i = 0; i < loop.operand_count(); ++i) {
    const Operand& operand = loop.operand(i);
    if (operand.buffer != kNoBuffer)
      launch.slots.push_back(
          {operand.buffer, planned.bound_offsets[i], i >= std::ssize(loop.loads)});
    if (!planned.access[i].scalar) continue;
    if (operand.buffer >= 0)
      launch.scalars.push_back({operand.buffer, operand.offset_bytes, item_bytes(operand.type),
                                *word, launch.slots.size() - 1});
    ++word;
  }
  launch.batched = std::make_unique<BatchedKernels>(std::move(planned));
  return launch;
}

std::vector<Source> sources_of(const Plan& plan, const Dialect& dialect) {
  std::vector<Source> sources;
  for (const Launch& launch : plan.launches) sources.push_back(write_kernel(launch, dialect));
  return sources;
}

}  // namespace

void write_words(std::span<const args::Index> words, size_t word_bytes, std::byte* to) {
  static_assert(std::endian::native == std::endian::little);
  for (size_t i = 0; i < words.size(); ++i) std::memcpy(to + i * word_bytes, &words[i], word_bytes);
}

void BuiltLaunch::give(const Scalar& scalar, uint64_t bits,
                       std::span<std::byte> copy_of_arguments) const {
  using Words = std::array<args::Index, sizeof(args::Scalar) / sizeof(args::Index)>;
  write_words(std::bit_cast<Words>(args::Scalar{.is_given = 1, .value = args::literal(bits)}),
              word_bytes, &copy_of_arguments[scalar.first_word * word_bytes]);
}

std::optional<Pipeline> BatchedKernels::pipeline_for(const BatchLayout& layout,
                                                     const Device& device) {
  const std::lock_guard lock(mutex_);
  auto found = std::ranges::find(built_, layout, &decltype(built_)::value_type::first);
  if (found == built_.end()) {
    Pipeline pipeline = pipelines_for({write_batched_kernel(planned_, layout, device)}, device)[0];
    if (built_.size() == kMaxBatchedForms) built_.erase(built_.begin());
    found = built_.emplace(built_.end(), layout, std::move(pipeline));
  }
  return allows(found->second, planned_) ? std::optional(found->second) : std::nullopt;
}

bool are_alike(const Kernel& a, const Kernel& b) {
  const auto is_alike = [](const BuiltLaunch& x, const BuiltLaunch& y) {
    return x.pipeline.handle == y.pipeline.handle && x.arguments == y.arguments &&
           x.dispatches == y.dispatches &&
           std::ranges::equal(x.scalars, y.scalars, {}, &BuiltLaunch::Scalar::slot,
                              &BuiltLaunch::Scalar::slot);
  };
  return a.scratch_bytes == b.scratch_bytes && std::ranges::equal(a.launches, b.launches, is_alike);
}

std::vector<Source> write_kernels(const Loop& loop, const Overrides& overrides,
                                  const Device& device, bool in_batch) {
  const Plan plan = plan_for_gpu(loop, device.limits, overrides);
  std::vector<Source> sources = sources_of(plan, device.dialect);
  if (!in_batch || !device.dialect.has_buffer_table) return sources;
  for (const Launch& launch : plan.launches)
    sources.push_back(write_batched_kernel(launch, {}, device));
  return sources;
}

Kernel prepare(const Loop& loop, const Overrides& overrides, const Device& device) {
  // A pipeline that needs many registers may allow fewer threads than the device does.
  for (DeviceLimits allowed = device.limits;; allowed.max_threads /= 2) {
    Plan plan = plan_for_gpu(loop, allowed, overrides);
    Kernel kernel{plan.kind, plan.scratch_bytes, {}};
    bool fits = true;
    for (const Pipeline& pipeline : pipelines_for(sources_of(plan, device.dialect), device)) {
      Launch& planned = plan.launches[kernel.launches.size()];
      fits = fits && allows(pipeline, planned);
      kernel.launches.push_back(finish(std::move(planned), pipeline, allowed));
    }
    if (fits) return kernel;
    if (allowed.max_threads == kSimdWidth) throw too_few_threads();
  }
}

}  // namespace strided::gpu
