// Keeps compiled kernels between processes. Any fault of the disk costs only a rebuild.
#pragma once

#include <atomic>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

namespace strided::gpu {

struct DiskCache {
  std::filesystem::path folder;  // with none, nothing is kept
  uintmax_t max_bytes = uintmax_t{256} << 20;
  // What this process may write before it lists the folder again, which is slow for a full one.
  mutable std::atomic<int64_t> spare_bytes = 0;

  // `key` is all that the binary depends on. It is stored whole, so two keys are never confused.
  [[nodiscard]] std::optional<std::string> read(std::string_view key) const;
  // Drops the files that were used longest ago, if they no longer fit.
  void write(std::string_view key, std::string_view binary) const;
};

// Set once, before any kernel is built.
DiskCache& disk_cache();

}  // namespace strided::gpu
