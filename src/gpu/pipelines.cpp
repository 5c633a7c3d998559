#include "gpu/pipelines.h"

#include <algorithm>
#include <atomic>
#include <mutex>
#include <sstream>
#include <unordered_map>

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

std::vector<Pipeline> build_or_explain(std::span<const Source> sources, const Device& device) {
  try {
    return device.build(sources);
  } catch (const std::runtime_error& error) {
    throw std::runtime_error(
        "[mlx_strided] the device's compiler rejected a kernel. Please report this; until it is "
        "fixed, MLX_STRIDED_DISABLE=1 leaves all ops to MLX.\n" +
        std::string(error.what()));
  }
}

struct Cache {
  std::mutex mutex;
  std::unordered_map<std::string, Pipeline> pipelines;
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
    if (cache().pipelines.contains(key) || std::ranges::count(missing.keys, key) > 0) continue;
    missing.keys.push_back(std::move(key));
    missing.sources.push_back(completed(source, device.dialect));
  }
  return missing;
}

}  // namespace

std::vector<Pipeline> pipelines_for(const std::vector<Source>& sources, const Device& device) {
  const std::lock_guard lock(cache().mutex);
  const Missing missing = missing_among(sources, device);
  const std::vector<Pipeline> fresh = build_or_explain(missing.sources, device);
  for (size_t i = 0; i < fresh.size(); ++i) cache().pipelines.emplace(missing.keys[i], fresh[i]);
  built += std::ssize(fresh);
  std::vector<Pipeline> pipelines;
  pipelines.reserve(sources.size());
  for (const Source& source : sources)
    pipelines.push_back(cache().pipelines.at(key_of(source, device)));
  return pipelines;
}

void compile_ahead(const std::vector<Source>& sources, const Device& device) {
  const std::lock_guard lock(cache().mutex);
  device.compile_ahead(missing_among(sources, device).sources);
}

int64_t pipelines_built() { return built; }

}  // namespace strided::gpu
