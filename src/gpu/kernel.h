// The GPU back end: a loop, planned and built. It holds no buffers, so it can be remembered.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "gpu/device.h"
#include "gpu/plan/planner.h"

namespace strided::gpu {

// Writes the low `word_bytes` of each.
void write_words(std::span<const args::Index> words, size_t word_bytes, std::byte* to);

struct BuiltLaunch {
  struct Slot {
    int buffer;
    int64_t offset_bytes;
    bool written;
  };
  // A load of one item, whose value the host may put in the arguments.
  struct Scalar {
    int buffer;
    int64_t offset_bytes;
    int bytes;
    size_t first_word;
  };

  Pipeline pipeline;
  std::vector<Slot> slots;
  std::vector<Scalar> scalars;
  std::vector<std::byte> arguments;
  size_t word_bytes;
  Dispatches dispatches;

  void give(const Scalar& scalar, uint64_t bits, std::span<std::byte> copy_of_arguments) const;
};

struct Kernel {
  KernelKind kind;
  int64_t scratch_bytes;
  std::vector<BuiltLaunch> launches;
};

// `loop` is simplified. The first gives the text that the second would build.
std::vector<Source> write_kernels(const Loop& loop, const Overrides& overrides,
                                  const Device& device);
Kernel prepare(const Loop& loop, const Overrides& overrides, const Device& device);

}  // namespace strided::gpu
