// The GPU back end: a loop, planned and built. It holds no buffers, so it can be remembered.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <vector>

#include "gpu/batch.h"
#include "gpu/plan/planner.h"

namespace strided::gpu {

// Writes the low `word_bytes` of each.
void write_words(std::span<const args::Index> words, size_t word_bytes, std::byte* to);

// The forms of one launch's kernel that run a batch, each built when it is first wanted.
class BatchedKernels {
 public:
  explicit BatchedKernels(Launch planned) : planned_(std::move(planned)) {}

  // None if it would allow fewer threads than the launch has.
  std::optional<Pipeline> pipeline_for(const BatchLayout& layout, const Device& device);

 private:
  const Launch planned_;
  std::mutex mutex_;
  std::vector<std::pair<BatchLayout, Pipeline>> built_;
};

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
    size_t slot;
  };

  Pipeline pipeline;
  std::vector<Slot> slots;
  std::vector<Scalar> scalars;
  std::vector<std::byte> arguments;
  size_t word_bytes;
  Dispatches dispatches;
  std::unique_ptr<BatchedKernels> batched;

  void give(const Scalar& scalar, uint64_t bits, std::span<std::byte> copy_of_arguments) const;
};

struct Kernel {
  KernelKind kind;
  int64_t scratch_bytes;
  std::vector<BuiltLaunch> launches;
};

// Whether they differ only in their buffers.
bool are_alike(const Kernel& a, const Kernel& b);

// `loop` is simplified. The first gives the text that the second would build, and for a member of a
// batch also its batched forms, if the dialect lets those be known before the buffers are.
std::vector<Source> write_kernels(const Loop& loop, const Overrides& overrides,
                                  const Device& device, bool in_batch);
Kernel prepare(const Loop& loop, const Overrides& overrides, const Device& device);

}  // namespace strided::gpu
