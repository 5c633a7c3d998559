// A region with its program, shared by every node that has the same code.
#pragma once

#include <cstddef>
#include <memory>
#include <mutex>
#include <variant>
#include <vector>

#include "ir/compile.h"
#include "runtime/plan.h"

namespace strided {

class Executable {
 public:
  // From a bounded cache: the layers and the steps of a model repeat the same few regions.
  static std::shared_ptr<const Executable> get(const RegionCode& code);
  static size_t cache_size();

  explicit Executable(const RegionCode& code) : region(code), outcome_(compile(region)) {}

  [[nodiscard]] const Obstacles* obstacles() const { return std::get_if<Obstacles>(&outcome_); }
  [[nodiscard]] const Programs& programs() const { return std::get<Programs>(outcome_); }
  [[nodiscard]] const Program& program() const { return programs()[0]; }
  // On row-major inputs, as in loop/estimate.h. It is infinite if the region has obstacles.
  [[nodiscard]] double cost(const mx::Stream& stream) const;

  // It remembers the last few. An input that has only this many holders may be donated.
  [[nodiscard]] std::shared_ptr<const RegionPlan> plan_for(std::span<const mx::array> inputs,
                                                           size_t holders,
                                                           const mx::Stream& stream) const;

  // Runs the region on a stream, now that its inputs have strides.
  void run(const std::vector<mx::array>& inputs, std::span<mx::array> outputs,
           const mx::Stream& stream) const;

  const Region region;

 private:
  const std::variant<Programs, Obstacles> outcome_;
  mutable std::mutex mutex_;
  mutable std::vector<std::pair<PlanKey, std::shared_ptr<const RegionPlan>>> plans_;
};

}  // namespace strided
