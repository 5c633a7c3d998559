// A region with its program, shared by every node that has the same code.
#pragma once

#include <cstddef>
#include <memory>
#include <mutex>
#include <variant>
#include <vector>

#include "program/compile.h"
#include "program/region.h"

namespace strided {

struct Launch;

class CompiledRegion {
 public:
  // From a bounded cache: the layers and the steps of a model repeat the same few regions.
  static std::shared_ptr<const CompiledRegion> get(const RegionCode& code);
  static size_t cache_size();

  explicit CompiledRegion(const RegionCode& code) : region(code), outcome_(compile(region)) {}

  [[nodiscard]] const Obstacles* obstacles() const { return std::get_if<Obstacles>(&outcome_); }
  [[nodiscard]] const Program& program() const { return std::get<Program>(outcome_); }

  // The last few launches, each under a key that holds all that its plan depended on.
  [[nodiscard]] std::shared_ptr<const Launch> find_launch(const Dims& key) const;
  void remember_launch(const Dims& key, std::shared_ptr<const Launch> launch) const;

  const Region region;

 private:
  const std::variant<Program, Obstacles> outcome_;
  mutable std::mutex mutex_;
  mutable std::vector<std::pair<Dims, std::shared_ptr<const Launch>>> launches_;
};

}  // namespace strided
