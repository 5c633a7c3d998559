// A plan with the arrays that it runs on, and the steps that every way of launching it shares.
#pragma once

#include <memory>
#include <optional>
#include <span>

#include "host/gpu.h"
#include "runtime/plan.h"

namespace strided {

struct Call {
  std::shared_ptr<const RegionPlan> plan;
  std::span<const mx::array> inputs;
  std::span<mx::array> outputs;

  // Gives each output its memory, which may be an input's.
  void place_outputs(const mx::Stream& stream) const;

  // For the CPU's kernels: adds where each input and each output starts.
  void add_addresses(std::vector<std::byte*>& addresses, const mx::Stream& stream) const;

  // For a GPU's. `scratch` is where the call's own scratch memory starts.
  [[nodiscard]] gpu::BufferBinding binding(const gpu::BuiltLaunch::Slot& slot,
                                           const gpu::BufferBinding& scratch,
                                           const mx::Stream& stream) const;
  [[nodiscard]] std::optional<uint64_t> bits_of(const gpu::BuiltLaunch::Scalar& scalar,
                                                const mx::Stream& stream) const;
  void give_scalars(const gpu::BuiltLaunch& launch, std::span<std::byte> copy_of_arguments,
                    const mx::Stream& stream) const;
};

// None for no bytes.
std::optional<mx::array> allocate_scratch(int64_t bytes, const mx::Stream& stream);

}  // namespace strided
