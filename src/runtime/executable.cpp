#include "runtime/executable.h"

#include <algorithm>
#include <limits>
#include <string_view>
#include <unordered_map>

#include "host/streams.h"
#include "ir/space.h"
#include "runtime/launch.h"

namespace strided {
namespace {

// A full cache holds about 20 MB. It is then emptied; a region costs microseconds to compile.
constexpr size_t kMaxCachedRegions = 2048;
constexpr size_t kMaxCachedWords = size_t{1} << 19;
constexpr size_t kMaxPlansOfRegion = 4;

struct Cache {
  std::mutex mutex;
  // Each key views the code of its own value.
  std::unordered_map<std::string_view, std::shared_ptr<const Executable>> regions;
  size_t words = 0;
};

Cache& cache() {
  static auto* instance = new Cache;
  return *instance;
}

std::string_view bytes_of(const RegionCode& code) {
  return {reinterpret_cast<const char*>(code.data()), code.size() * sizeof(code[0])};
}

}  // namespace

std::shared_ptr<const Executable> Executable::get(const RegionCode& code) {
  auto& [mutex, regions, words] = cache();
  const std::lock_guard lock(mutex);
  if (const auto found = regions.find(bytes_of(code)); found != regions.end()) return found->second;
  auto compiled = std::make_shared<const Executable>(code);
  if (regions.size() >= kMaxCachedRegions || words >= kMaxCachedWords) {
    regions.clear();
    words = 0;
  }
  words += code.size();
  regions.emplace(bytes_of(compiled->region.code()), compiled);
  return compiled;
}

size_t Executable::cache_size() {
  const std::lock_guard lock(cache().mutex);
  return cache().regions.size();
}

double Executable::cost(const mx::Stream& stream) const {
  if (obstacles() != nullptr) return std::numeric_limits<double>::infinity();
  std::vector<Layout> inputs;
  for (const Node& node : region.nodes()) {
    if (node.kind == NodeKind::Input)
      inputs.push_back({node.params[0], 0, row_major_strides(node.shape)});
  }
  const bool on_gpu = uses_gpu(stream);
  return estimate_cost(bind_cheapest(region, programs(), inputs, true, on_gpu), on_gpu);
}

std::shared_ptr<const RegionPlan> Executable::plan_for(std::span<const mx::array> inputs,
                                                       size_t holders,
                                                       const mx::Stream& stream) const {
  thread_local PlanKey key;
  key.write(region, inputs, holders, stream);
  std::unique_lock lock(mutex_);
  for (const auto& [known_key, plan] : plans_) {
    if (known_key == key) return plan;
  }
  lock.unlock();  // planning may compile
  auto plan = std::make_shared<const RegionPlan>(region, programs(), key, stream);
  lock.lock();
  if (plans_.size() == kMaxPlansOfRegion) plans_.erase(plans_.begin());
  plans_.emplace_back(key, plan);
  return plan;
}

void Executable::run(const std::vector<mx::array>& inputs, std::span<mx::array> outputs,
                     const mx::Stream& stream) const {
  // Each result lists the inputs again.
  launch({plan_for(inputs, outputs.size(), stream), inputs, outputs}, stream);
}

}  // namespace strided
