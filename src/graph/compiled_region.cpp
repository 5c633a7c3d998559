#include "graph/compiled_region.h"

#include <algorithm>
#include <string_view>
#include <unordered_map>

namespace strided {
namespace {

// A full cache holds about 20 MB. It is then emptied; a region costs microseconds to compile.
constexpr size_t kMaxCachedRegions = 2048;
constexpr size_t kMaxCachedWords = size_t{1} << 19;
constexpr size_t kMaxLaunchesOfRegion = 4;

struct Cache {
  std::mutex mutex;
  // Each key views the code of its own value.
  std::unordered_map<std::string_view, std::shared_ptr<const CompiledRegion>> regions;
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

std::shared_ptr<const CompiledRegion> CompiledRegion::get(const RegionCode& code) {
  auto& [mutex, regions, words] = cache();
  const std::lock_guard lock(mutex);
  if (const auto found = regions.find(bytes_of(code)); found != regions.end()) return found->second;
  auto compiled = std::make_shared<const CompiledRegion>(code);
  if (regions.size() >= kMaxCachedRegions || words >= kMaxCachedWords) {
    regions.clear();
    words = 0;
  }
  words += code.size();
  regions.emplace(bytes_of(compiled->region.code()), compiled);
  return compiled;
}

size_t CompiledRegion::cache_size() {
  const std::lock_guard lock(cache().mutex);
  return cache().regions.size();
}

std::shared_ptr<const Launch> CompiledRegion::find_launch(const LaunchKey& key) const {
  const std::lock_guard lock(mutex_);
  for (const auto& [known_key, launch] : launches_) {
    if (known_key == key) return launch;
  }
  return nullptr;
}

void CompiledRegion::remember_launch(const LaunchKey& key,
                                     std::shared_ptr<const Launch> launch) const {
  const std::lock_guard lock(mutex_);
  if (launches_.size() == kMaxLaunchesOfRegion) launches_.erase(launches_.begin());
  launches_.emplace_back(key, std::move(launch));
}

}  // namespace strided
