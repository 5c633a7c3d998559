#include "host/streams.h"

#include <algorithm>
#include <list>
#include <memory>
#include <stdexcept>
#include <unordered_map>

#include "host/gpu.h"
#include "host/releases.h"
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

// MLX allocates for up to 10 tasks ahead of the stream, each of 5 nodes. One of ours stands for
// many of those, or holds more memory than the views and small ops that most are. Unless it counts
// for more, MLX holds more at once than it would without us.
void run_on_stream(const mx::Stream& stream, std::function<void()> task, TaskSize size) {
  constexpr size_t kLargeBytes = size_t{32} << 10;
  constexpr size_t kNodesInTask = 5;
  constexpr size_t kMostTasks = 3;
  mx::cpu::get_command_encoder(stream).dispatch(std::move(task));
  const size_t tasks = size.result_bytes >= kLargeBytes
                           ? kMostTasks
                           : std::min(size.nodes / kNodesInTask, kMostTasks);
  if (tasks == 0) return;
  const auto counted = std::make_shared<std::list<ActiveTask>>();
  while (counted->size() < tasks) counted->emplace_back(stream);
  mx::scheduler::enqueue(stream, [counted] { std::ranges::for_each(*counted, &ActiveTask::done); });
}

}  // namespace strided
