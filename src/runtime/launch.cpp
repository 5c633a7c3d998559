#include "runtime/launch.h"

#include <limits>
#include <optional>

#include "host/memory.h"
#include "host/streams.h"
#include "runtime/device.h"
#include "runtime/settings.h"

namespace strided {
namespace {

void place_output(const RegionPlan& plan, const RegionPlan::Result& result,
                  const std::vector<mx::array>& inputs, mx::array& output,
                  const mx::Stream& stream) {
  const auto share = [&](const mx::array& owner) {
    const auto offset_items =
        (result.layout.offset_bytes + origin_of(owner, stream) - owner.offset()) /
        static_cast<int64_t>(output.itemsize());
    output.copy_shared_buffer(owner, result.strides, result.flags, result.stored_items,
                              offset_items);
  };
  if (result.layout.buffer < std::ssize(inputs)) {
    share(inputs[result.layout.buffer]);
    ++(plan.kinds.empty() ? counters.views : counters.donations);
    return;
  }
  mx::Shape stored_shape = output.shape();
  for (size_t axis = 0; axis < output.ndim(); ++axis) {
    if (result.strides[axis] == 0 && output.size() != 0) stored_shape[axis] = 1;
  }
  const bool as_allocated = result.flags.row_contiguous || output.size() == 0;
  mx::array storage =
      as_allocated ? output : mx::array(std::move(stored_shape), output.dtype(), nullptr, {});
  allocate(storage, stream);
  if (!as_allocated) share(storage);
}

std::byte* address_in(const mx::array& array, int64_t offset_bytes) {
  return array.size() == 0 ? nullptr
                           : static_cast<std::byte*>(array.buffer().raw_ptr()) + offset_bytes;
}

std::span<std::byte> with_scalars(const gpu::BuiltLaunch& launch,
                                  const std::vector<mx::array>& inputs, const mx::Stream& stream) {
  thread_local std::vector<std::byte> arguments;
  arguments = launch.arguments;
  for (const auto& scalar : launch.scalars) {
    const mx::array& input = inputs[scalar.buffer];
    const auto bits =
        bits_on_host(input, origin_of(input, stream) + scalar.offset_bytes, scalar.bytes);
    if (bits) launch.give(scalar, *bits, arguments);
  }
  return arguments;
}

void encode(const gpu::Kernel& kernel, const std::vector<mx::array>& inputs,
            std::span<const mx::array> outputs, const mx::Stream& stream) {
  std::optional<mx::array> scratch;
  if (kernel.scratch_bytes > 0) {
    // An extent has 31 bits.
    const int64_t words = ceil_div(kernel.scratch_bytes, sizeof(uint64_t));
    const auto rows = static_cast<int>(ceil_div(words, std::numeric_limits<int>::max()));
    scratch = mx::array({rows, static_cast<int>(ceil_div(words, rows))}, mx::uint64, nullptr, {});
    gpu::allocate(*scratch, stream);
  }
  thread_local std::vector<gpu::BufferBinding> bindings;
  for (const gpu::BuiltLaunch& launch : kernel.launches) {
    bindings.clear();
    for (const auto& [buffer, offset_bytes, written] : launch.slots) {
      const mx::array& array = buffer == gpu::kScratchBuffer ? *scratch
                               : buffer < std::ssize(inputs) ? inputs[buffer]
                                                             : outputs[buffer - inputs.size()];
      bindings.push_back({&array, origin_of(array, stream) + offset_bytes, written});
    }
    encode_grid(launch.pipeline, bindings, with_scalars(launch, inputs, stream), launch.word_bytes,
                launch.dispatches, stream);
  }
  if (scratch) gpu::keep_alive(*scratch, stream);
}

}  // namespace

void launch(std::shared_ptr<const RegionPlan> plan, const std::vector<mx::array>& inputs,
            std::span<mx::array> outputs, const mx::Stream& stream) {
  for (size_t i = 0; i < outputs.size(); ++i)
    place_output(*plan, plan->results[i], inputs, outputs[i], stream);
  for (const KernelKind kind : plan->kinds) ++counters.launches[static_cast<int>(kind)];
  for (const gpu::Kernel& kernel : plan->gpu_kernels) encode(kernel, inputs, outputs, stream);
  if (plan->cpu_kernels.empty()) return;
  std::vector<std::byte*> buffers;
  buffers.reserve(inputs.size() + outputs.size());
  for (const mx::array& input : inputs)
    buffers.push_back(address_in(input, origin_of(input, stream)));
  for (const mx::array& output : outputs) buffers.push_back(address_in(output, output.offset()));
  run_on_stream(stream, [plan = std::move(plan), buffers = std::move(buffers)] {
    for (const auto& kernel : plan->cpu_kernels) cpu::run(*kernel, buffers);
  });
}

}  // namespace strided
