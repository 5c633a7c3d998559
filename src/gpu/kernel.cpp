#include "gpu/kernel.h"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <mutex>
#include <optional>
#include <stdexcept>
#include <unordered_map>

#include "gpu/device.h"
#include "gpu/source.h"
#include "plan/gpu_plan.h"

namespace strided::gpu {

struct Kernel {
  struct Slot {
    int buffer;
    int64_t offset_bytes;
    bool written;
  };
  struct Scalar {
    int buffer;
    int64_t offset_bytes;
    int bytes;
    size_t first_word;  // of the arguments
  };
  struct Launch {
    Pipeline pipeline;
    std::vector<Slot> slots;
    std::vector<std::byte> arguments;
    std::array<uint32_t, 3> groups;
    std::array<uint32_t, 2> threads;
    bool wide;
    std::vector<Scalar> scalars;
  };
  KernelKind kind;
  int64_t scratch_bytes;
  std::vector<Launch> launches;
};

namespace {

// On CUDA, MLX keeps a buffer this small in host memory. Reading a larger one would move it there.
constexpr size_t kMaxHostBytes = 8;

constinit std::atomic<int64_t> built = 0;

std::vector<Pipeline> pipelines_for(const GpuPlan& plan, const mx::Stream& stream) {
  std::vector<Recipe> recipes;
  for (const GpuLaunch& launch : plan.launches) {
    const Specialisation pieces = specialise(launch, dialect());
    recipes.push_back({pieces.declarations + pieces.steps + pieces.entry_point,
                       [&launch, pieces] { return kernel_source(launch, pieces, dialect()); }});
  }
  return cached_pipelines(recipes, stream);
}

std::vector<Pipeline> build_or_explain(std::span<const std::string> sources,
                                       const mx::Stream& stream) {
  try {
    return build(sources, stream);
  } catch (const std::runtime_error& error) {
    throw std::runtime_error(
        "[mlx_strided] the device's compiler rejected a kernel. Please report this; until it is "
        "fixed, MLX_STRIDED_DISABLE=1 leaves all ops to MLX.\n" +
        std::string(error.what()));
  }
}

template <typename Index>
std::vector<std::byte> pack(const std::vector<uint64_t>& words) {
  const std::vector<Index> narrowed(words.begin(), words.end());
  const auto bytes = std::as_bytes(std::span(narrowed));
  return {bytes.begin(), bytes.end()};
}

Kernel::Launch finish(const GpuLaunch& planned, Pipeline pipeline) {
  const auto narrow = [](int64_t n) { return static_cast<uint32_t>(n); };
  Kernel::Launch launch{
      pipeline,
      {},
      planned.wide ? pack<uint64_t>(planned.arguments) : pack<uint32_t>(planned.arguments),
      {narrow(planned.groups[0]), narrow(planned.groups[1]), narrow(planned.groups[2])},
      {narrow(planned.threads[0]), narrow(planned.threads[1])},
      planned.wide};
  const Loop& loop = planned.loop;
  size_t word = loop.operand_count();
  for (int i = 0; i < loop.operand_count(); ++i) {
    const Operand& operand = loop.operand(i);
    if (operand.buffer != kNoBuffer)
      launch.slots.push_back(
          {operand.buffer, planned.bound_offsets[i], i >= std::ssize(loop.loads)});
    if (!planned.access[i].scalar) continue;
    if (operand.buffer >= 0)
      launch.scalars.push_back(
          {operand.buffer, operand.offset_bytes, item_bytes(operand.type), word});
    word += kScalarWords;
  }
  return launch;
}

// The launch's arguments, with the value of each scalar that no work in flight can still write.
std::span<const std::byte> with_scalars(const Kernel::Launch& launch,
                                        const std::vector<mx::array>& inputs) {
  if (launch.scalars.empty()) return launch.arguments;
  thread_local std::vector<std::byte> arguments;
  arguments = launch.arguments;
  const size_t word_bytes = launch.wide ? 8 : 4;
  for (const Kernel::Scalar& scalar : launch.scalars) {
    const mx::array& input = inputs[scalar.buffer];
    if (input.status() != mx::array::Status::available || input.buffer_size() > kMaxHostBytes)
      continue;
    uint64_t bits = 0;
    mx::allocator::Buffer buffer = input.buffer();
    std::memcpy(&bits, static_cast<const std::byte*>(buffer.raw_ptr()) + scalar.offset_bytes,
                scalar.bytes);
    const std::array<uint64_t, kScalarWords> words{1, bits & 0xffffffff, bits >> 32};
    for (size_t i = 0; i < words.size(); ++i)
      std::memcpy(&arguments[(scalar.first_word + i) * word_bytes], &words[i], word_bytes);
  }
  return arguments;
}

mx::array make_scratch(int64_t bytes, const mx::Stream& stream) {
  mx::array scratch({static_cast<int>(ceil_div(bytes, 8))}, mx::uint64, nullptr, {});
  allocate(scratch, stream);
  return scratch;
}

}  // namespace

std::vector<Pipeline> cached_pipelines(const std::vector<Recipe>& recipes,
                                       const mx::Stream& stream) {
  struct Cache {
    std::mutex mutex;
    std::unordered_map<std::string, Pipeline> pipelines;
  };
  static auto* cache = new Cache;
  const std::lock_guard lock(cache->mutex);
  std::vector<std::string> keys;
  std::vector<std::string> new_keys;
  std::vector<std::string> sources;
  for (const Recipe& recipe : recipes) {
    const std::string& key =
        keys.emplace_back(std::to_string(stream.device.index) + recipe.identity);
    if (cache->pipelines.contains(key) || std::ranges::count(new_keys, key) > 0) continue;
    new_keys.push_back(key);
    sources.push_back(recipe.source());
  }
  const std::vector<Pipeline> fresh = build_or_explain(sources, stream);
  for (size_t i = 0; i < fresh.size(); ++i) cache->pipelines.emplace(new_keys[i], fresh[i]);
  built += std::ssize(fresh);
  std::vector<Pipeline> pipelines;
  pipelines.reserve(keys.size());
  for (const std::string& key : keys) pipelines.push_back(cache->pipelines.at(key));
  return pipelines;
}

std::runtime_error too_few_threads() {
  return std::runtime_error(
      "[mlx_strided] a pipeline must allow 32 threads in a group, got fewer.");
}

std::shared_ptr<const Kernel> prepare(const Loop& loop, const Overrides& overrides,
                                      const mx::Stream& stream) {
  // A pipeline that needs many registers may allow fewer threads than the device does.
  for (DeviceLimits allowed = limits(stream);; allowed.max_threads /= 2) {
    const GpuPlan plan = plan_for_gpu(loop, allowed, overrides);
    auto kernel = std::make_shared<Kernel>(Kernel{plan.kind, plan.scratch_bytes, {}});
    bool fits = true;
    for (const Pipeline pipeline : pipelines_for(plan, stream)) {
      const GpuLaunch& planned = plan.launches[kernel->launches.size()];
      kernel->launches.push_back(finish(planned, pipeline));
      fits = fits && planned.threads[0] * planned.threads[1] <= pipeline.max_threads;
    }
    if (fits) return kernel;
    if (allowed.max_threads == kSimdWidth) throw too_few_threads();
  }
}

KernelKind kind(const Kernel& kernel) { return kernel.kind; }

PlanSummary summarize(const Loop& loop, const Overrides& overrides, const mx::Stream& stream) {
  return plan_for_gpu(loop, limits(stream), overrides).summary();
}

void run(std::span<const std::shared_ptr<const Kernel>> kernels,
         const std::vector<mx::array>& inputs, const mx::array& output, const mx::Stream& stream) {
  std::vector<Binding> bindings;
  for (const auto& kernel : kernels) {
    std::optional<mx::array> scratch;
    if (kernel->scratch_bytes > 0) scratch = make_scratch(kernel->scratch_bytes, stream);
    for (const Kernel::Launch& launch : kernel->launches) {
      bindings.clear();
      for (const auto& [buffer, offset_bytes, written] : launch.slots) {
        const bool is_result = written || buffer == std::ssize(inputs);
        const mx::array* array = is_result ? &output : &inputs[std::max(buffer, 0)];
        bindings.push_back(
            {buffer == kScratchBuffer && scratch ? &*scratch : array, offset_bytes, written});
      }
      encode(
          {launch.pipeline, bindings, with_scalars(launch, inputs), launch.groups, launch.threads},
          stream);
    }
    if (scratch) keep_alive(*scratch, stream);
  }
}

int64_t pipelines_built() { return built; }

}  // namespace strided::gpu
