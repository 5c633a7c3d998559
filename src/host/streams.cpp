#include "host/streams.h"

#include <stdexcept>
#include <unordered_map>

#include "host/gpu.h"
#include "mlx/backend/cpu/encoder.h"

namespace strided {

bool uses_gpu([[maybe_unused]] const mx::Stream& stream) {
#ifdef STRIDED_EMULATES_GPU
  return true;
#else
  return stream.device.type == mx::Device::gpu;
#endif
}

bool is_own_stream(const mx::Stream& stream) {
  thread_local int last_own = -1;
  if (stream.index == last_own) return true;
  thread_local std::unordered_map<int, bool> known;
  const auto [entry, is_new] = known.try_emplace(stream.index, true);
  // MLX has no query for this. It throws when asked for another thread's encoder.
  try {
    if (is_new && stream.device.type == mx::Device::gpu) gpu::keep_alive(mx::array(0), stream);
    if (is_new && stream.device.type == mx::Device::cpu) mx::cpu::get_command_encoder(stream);
  } catch (const std::runtime_error&) {
    entry->second = false;
  }
  if (entry->second) last_own = stream.index;
  return entry->second;
}

void run_on_stream(const mx::Stream& stream, std::function<void()> task) {
  mx::cpu::get_command_encoder(stream).dispatch(std::move(task));
}

}  // namespace strided
