#include "runtime/device.h"

#include <mutex>
#include <stdexcept>
#include <utility>

#include "gpu/kernel.h"
#include "runtime/settings.h"

namespace strided {
namespace {

struct Overridden {
  std::mutex mutex;
  NamedLimits limits;
};

Overridden& overridden() {
  static auto* instance = new Overridden;
  return *instance;
}

}  // namespace

gpu::Device device_for(const mx::Stream& stream) {
  gpu::Device device = gpu::device_of(stream);
  const std::lock_guard lock(overridden().mutex);
  for (const NamedLimits::value_type& given : overridden().limits) {
    device.limits.each_named([&]<typename Limit>(const char* name, Limit& limit) {
      if (given.first == name) limit = static_cast<Limit>(given.second);
    });
  }
  return device;
}

NamedLimits named_limits(gpu::DeviceLimits limits) {
  NamedLimits named;
  limits.each_named([&](const char* name, int64_t limit) { named[name] = limit; });
  return named;
}

NamedLimits override_limits(NamedLimits overrides) {
  const NamedLimits known = named_limits({});
  for (const auto& [name, value] : overrides) {
    if (!known.contains(name))
      throw std::invalid_argument("[override_limits] a name must be a limit's, got " + name + ".");
  }
  const std::lock_guard lock(overridden().mutex);
  ++settings.limits_version;
  return std::exchange(overridden().limits, std::move(overrides));
}

void encode_grid(const gpu::Pipeline& pipeline, std::span<const gpu::BufferBinding> bindings,
                 std::span<std::byte> arguments, size_t word_bytes,
                 const gpu::Dispatches& dispatches, const mx::Stream& stream) {
  for (int64_t number = 0; number < dispatches.count(); ++number) {
    const gpu::GridPart part = dispatches[number];
    gpu::write_words(part.first, word_bytes, arguments.data());
    gpu::encode({pipeline, bindings, arguments, part}, stream);
  }
  counters.dispatches += dispatches.count();
}

void submit(const mx::Stream& stream) {
  gpu::submit(stream);
  ++counters.submissions;
}

}  // namespace strided
