// A region with its program, shared by every node that has the same code.
#pragma once

#include <cstddef>
#include <memory>
#include <mutex>
#include <variant>
#include <vector>

#include "plan/bind.h"
#include "program/compile.h"
#include "program/region.h"

namespace strided {

struct Launch;

// All that the plan of a region depends on.
struct LaunchKey {
  int gpu_index = -1;
  int forced_map_kind = -1;
  bool wide_indices = false;
  int threads = 0;
  bool may_share = false;
  std::vector<Layout> inputs;

  bool operator==(const LaunchKey&) const = default;
};

class CompiledRegion {
 public:
  // From a bounded cache: the layers and the steps of a model repeat the same few regions.
  static std::shared_ptr<const CompiledRegion> get(const RegionCode& code);
  static size_t cache_size();

  explicit CompiledRegion(const RegionCode& code) : region(code), outcome_(compile(region)) {}

  [[nodiscard]] const Obstacles* obstacles() const { return std::get_if<Obstacles>(&outcome_); }
  [[nodiscard]] const Program& program() const { return std::get<Program>(outcome_); }

  // The last few launches.
  [[nodiscard]] std::shared_ptr<const Launch> find_launch(const LaunchKey& key) const;
  void remember_launch(const LaunchKey& key, std::shared_ptr<const Launch> launch) const;

  const Region region;

 private:
  const std::variant<Program, Obstacles> outcome_;
  mutable std::mutex mutex_;
  mutable std::vector<std::pair<LaunchKey, std::shared_ptr<const Launch>>> launches_;
};

}  // namespace strided
