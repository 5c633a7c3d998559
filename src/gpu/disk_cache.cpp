#include "gpu/disk_cache.h"

#include <algorithm>
#include <fstream>
#include <random>
#include <sstream>
#include <tuple>
#include <vector>

namespace strided::gpu {
namespace {

namespace fs = std::filesystem;

// Only files with this ending are ever removed, since the folder may be shared.
constexpr std::string_view kEnding = ".strided-kernel";

std::string hash_of(std::string_view text) {
  return std::to_string(std::hash<std::string_view>{}(text));
}

std::string contents(std::string_view key, std::string_view binary) {
  return hash_of(binary) + "\n" + std::string(key) + '\0' + std::string(binary);
}

constexpr int kSparesInLimit = 16;

void prune(const DiskCache& cache) {
  const uintmax_t spare = cache.max_bytes / kSparesInLimit;
  cache.spare_bytes = static_cast<int64_t>(spare);
  std::vector<std::tuple<fs::file_time_type, uintmax_t, fs::path>> files;
  std::error_code error;
  for (fs::directory_iterator file(cache.folder, error); !error && file != fs::end(file);
       file.increment(error)) {
    std::error_code gone;
    const uintmax_t bytes = file->file_size(gone);
    if (!gone && file->path().extension() == kEnding)
      files.emplace_back(file->last_write_time(gone), bytes, file->path());
  }
  std::ranges::sort(files, std::greater{});
  uintmax_t total = 0;
  for (const auto& [time, bytes, path] : files) {
    total += bytes;
    if (total > cache.max_bytes - spare) fs::remove(path, error);
  }
}

}  // namespace

std::optional<std::string> DiskCache::read(std::string_view key) const {
  if (folder.empty()) return std::nullopt;
  const fs::path path = folder / hash_of(key).append(kEnding);
  std::ostringstream stream;
  stream << std::ifstream(path, std::ios::binary).rdbuf();
  const std::string stored = stream.str();
  const size_t key_end = stored.find('\0');
  if (key_end == std::string::npos) return std::nullopt;
  std::string binary = stored.substr(key_end + 1);
  if (stored != contents(key, binary)) return std::nullopt;
  std::error_code ignored;
  fs::last_write_time(path, fs::file_time_type::clock::now(), ignored);
  return binary;
}

void DiskCache::write(std::string_view key, std::string_view binary) const {
  if (folder.empty()) return;
  std::error_code error;
  fs::create_directories(folder, error);
  // A rename is atomic, so no other process reads half a file.
  const fs::path draft =
      folder / ("draft-" + std::to_string(std::random_device{}())).append(kEnding);
  const std::string text = contents(key, binary);
  std::ofstream(draft, std::ios::binary) << text;
  fs::rename(draft, folder / hash_of(key).append(kEnding), error);
  if ((spare_bytes -= std::ssize(text)) < 0) prune(*this);
}

DiskCache& disk_cache() {
  static auto* instance = new DiskCache;
  return *instance;
}

}  // namespace strided::gpu
