#include "runtime/launch.h"

#include "host/streams.h"
#include "runtime/device.h"
#include "runtime/settings.h"

namespace strided {
namespace {

void encode(const gpu::Kernel& kernel, const Call& call, const mx::Stream& stream) {
  const std::optional<mx::array> scratch = allocate_scratch(kernel.scratch_bytes, stream);
  thread_local std::vector<gpu::BufferBinding> bindings;
  thread_local std::vector<std::byte> arguments;
  for (const gpu::BuiltLaunch& launch : kernel.launches) {
    bindings.clear();
    for (const auto& slot : launch.slots)
      bindings.push_back(call.binding(slot, {scratch ? &*scratch : nullptr}, stream));
    arguments = launch.arguments;
    call.give_scalars(launch, arguments, stream);
    encode_grid(launch.pipeline, bindings, arguments, launch.word_bytes, launch.dispatches, stream);
  }
  if (scratch) gpu::keep_alive(*scratch, stream);
}

}  // namespace

void launch(Call call, const mx::Stream& stream) {
  call.place_outputs(stream);
  for (const KernelKind kind : call.plan->kinds) ++counters.launches[static_cast<int>(kind)];
  for (const gpu::Kernel& kernel : call.plan->gpu_kernels) encode(kernel, call, stream);
  if (call.plan->cpu_kernels.empty()) return;
  std::vector<std::byte*> buffers;
  buffers.reserve(call.inputs.size() + call.outputs.size());
  call.add_addresses(buffers, stream);
  const size_t nodes = call.plan->nodes;
  size_t bytes = 0;
  for (const mx::array& output : call.outputs) bytes += output.nbytes();
  run_on_stream(stream,
                [plan = std::move(call.plan), buffers = std::move(buffers)] {
                  for (const auto& kernel : plan->cpu_kernels) cpu::run(*kernel, buffers);
                },
                {bytes, nodes});
}

}  // namespace strided
