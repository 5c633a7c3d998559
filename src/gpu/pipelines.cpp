#include "gpu/pipelines.h"

#include <algorithm>
#include <atomic>
#include <list>
#include <mutex>
#include <sstream>
#include <unordered_map>
#include <utility>

#include "metal_text.h"

namespace strided::gpu {
namespace {

constinit std::atomic<int64_t> built = 0;

std::string_view file_text(std::string_view name) {
  return std::ranges::find(kMetalFiles, name, &MetalFile::name)->text;
}

// Neither compiler reads files at run time.
Source completed(const Source& source, const Dialect& dialect) {
  constexpr std::string_view kInclude = "#include \"";
  std::ostringstream text;
  text << file_text(dialect.prelude) << file_text("arithmetic.h");
  std::istringstream lines(source.text);
  for (std::string line; std::getline(lines, line);) {
    if (line.starts_with(kInclude)) {
      text << file_text(line.substr(kInclude.size(), line.size() - kInclude.size() - 1));
    } else {
      text << line << "\n";
    }
  }
  return {source.name, text.str()};
}

std::vector<Pipeline> build_or_explain(std::span<const Source> sources, const Device& device,
                                       bool permanent) {
  try {
    return device.build(sources, permanent);
  } catch (const std::runtime_error& error) {
    throw std::runtime_error(
        "[mlx_strided] the device's compiler rejected a kernel. Please report this; until it is "
        "fixed, MLX_STRIDED_DISABLE=1 leaves all ops to MLX.\n" +
        std::string(error.what()));
  }
}

class Cache {
 public:
  std::mutex mutex;

  [[nodiscard]] bool contains(const std::string& key) const { return entries_.contains(key); }
  [[nodiscard]] int64_t permanent_count() const { return std::ssize(permanent_); }

  void add(std::string key, Pipeline pipeline) {
    Entries& list = pipeline.owner ? newest_first_ : permanent_;
    list.push_front({std::move(key), std::move(pipeline)});
    entries_.emplace(list.front().key, list.begin());
  }

  const Pipeline& use(const std::string& key) {
    const auto entry = entries_.at(key);
    if (entry->pipeline.owner) newest_first_.splice(newest_first_.begin(), newest_first_, entry);
    return entry->pipeline;
  }

  void evict_down_to(int count) {
    for (; std::ssize(newest_first_) > std::max(count, 0); newest_first_.pop_back())
      entries_.erase(newest_first_.back().key);
  }

 private:
  struct Entry {
    std::string key;
    Pipeline pipeline;
  };
  using Entries = std::list<Entry>;
  Entries permanent_;
  Entries newest_first_;
  std::unordered_map<std::string_view, Entries::iterator> entries_;  // each views its entry's key
};

Cache& cache() {
  static auto* instance = new Cache;
  return *instance;
}

std::string key_of(const Source& source, const Device& device) {
  return std::to_string(device.index) + source.text;
}

struct Missing {
  std::vector<std::string> keys;
  std::vector<Source> sources;
};

// The caller holds the cache's lock.
Missing missing_among(const std::vector<Source>& sources, const Device& device) {
  Missing missing;
  for (const Source& source : sources) {
    std::string key = key_of(source, device);
    if (cache().contains(key) || std::ranges::count(missing.keys, key) > 0) continue;
    missing.keys.push_back(std::move(key));
    missing.sources.push_back(completed(source, device.dialect));
  }
  return missing;
}

}  // namespace

std::vector<Pipeline> pipelines_for(const std::vector<Source>& sources, const Device& device) {
  const std::lock_guard lock(cache().mutex);
  const Missing missing = missing_among(sources, device);
  const bool permanent = cache().permanent_count() < device.limits.permanent_pipelines;
  const std::vector<Pipeline> fresh = build_or_explain(missing.sources, device, permanent);
  for (size_t i = 0; i < fresh.size(); ++i) cache().add(missing.keys[i], fresh[i]);
  built += std::ssize(fresh);
  std::vector<Pipeline> pipelines;
  pipelines.reserve(sources.size());
  for (const Source& source : sources) pipelines.push_back(cache().use(key_of(source, device)));
  cache().evict_down_to(device.limits.cached_pipelines);
  return pipelines;
}

void compile_ahead(const std::vector<Source>& sources, const Device& device) {
  const std::lock_guard lock(cache().mutex);
  device.compile_ahead(missing_among(sources, device).sources);
}

int64_t pipelines_built() { return built; }

}  // namespace strided::gpu
