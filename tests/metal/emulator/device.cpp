// The stand-in for MLX's Metal device and encoder. It refuses what Metal's validation refuses.
#include "mlx/backend/metal/device.h"

#include <malloc.h>

#include <algorithm>
#include <cstdlib>
#include <mutex>
#include <utility>
#include <vector>

#include "child.h"
#include "mlx/backend/cpu/encoder.h"
#include "mlx/memory.h"
#include "protocol.h"

namespace emulator {
namespace {

constexpr size_t kMaxInlineBytes = 4096;
constexpr size_t kItemsForCommit = size_t{50} << 20;

// With no cache, a buffer is exactly as long as its array asked; with the fill, a result that no
// thread wrote cannot be left over from an earlier, right one.
[[maybe_unused]] const bool kMemoryIsStrict = [] {
  mlx::core::set_cache_limit(0);
  return mallopt(M_PERTURB, 0x34) == 1;
}();

void require(bool holds, const std::string& rule) {
  if (!holds) throw std::runtime_error("[emulator] " + rule + ".");
}

size_t setting(const char* name, size_t unset) {
  const char* text = std::getenv(name);
  return text != nullptr ? std::stoul(text) : unset;
}

std::atomic<int> live_pipelines = 0;

// Linux's MLX copies all that it is given, so a test says which buffers a Mac's would have adopted.
std::mutex skews_mutex;
std::map<const void*, uint64_t> skews;

uint64_t skew_at(const void* start) {
  const std::lock_guard lock(skews_mutex);
  const auto found = skews.find(start);
  return found == skews.end() ? 0 : found->second;
}

Size checked_size(MTL::Size size) {
  require(size.width > 0 && size.height > 0 && size.depth > 0, "A dispatch has no empty axis");
  return {static_cast<uint32_t>(size.width), static_cast<uint32_t>(size.height),
          static_cast<uint32_t>(size.depth)};
}

// Fills in the request's slots and memories, and returns where each memory starts.
std::vector<char*> place_slots(const std::map<int, Bound>& slots, Request& request) {
  std::vector<char*> starts;
  for (const auto& [index, bound] : slots) {
    require(index >= 0 && index < kSlots, "A buffer index is under 31");
    const int memory = static_cast<int>(std::ranges::find(starts, bound.start) - starts.begin());
    if (std::cmp_equal(memory, starts.size())) starts.push_back(bound.start);
    request.slots[index] = {true, bound.output, memory, bound.offset};
    request.memories[memory].bytes = bound.bytes;
    request.memories[memory].skew = skew_at(bound.start);
    request.memories[memory].written |= bound.output;
  }
  request.memory_count = static_cast<int>(starts.size());
  return starts;
}

void run(const Request& request, const std::vector<char*>& starts) {
  static std::mutex mutex;
  static Child* runner = nullptr;  // leaked, because a stream may still be working at exit
  const std::lock_guard lock(mutex);
  if (runner == nullptr) runner = new Child({EMULATOR_RUNNER});

  runner->write(&request, sizeof request);
  for (size_t i = 0; i < starts.size(); ++i) runner->write(starts[i], request.memories[i].bytes);
  char done = 0;
  bool alive = runner->read(&done, 1);
  for (size_t i = 0; alive && i < starts.size(); ++i) {
    if (request.memories[i].written) alive = runner->read(starts[i], request.memories[i].bytes);
  }
  if (alive) return;
  const std::unique_ptr<Child> dead(std::exchange(runner, nullptr));
  dead->finish(std::string("[emulator] A kernel failed: ") + request.library.data());
  require(false, "The runner stopped early");
}

}  // namespace

extern "C" [[gnu::visibility("default")]] void emulated_adopt(const void* start, uint64_t skew) {
  const std::lock_guard lock(skews_mutex);
  skews[start] = skew;
}

extern "C" [[gnu::visibility("default")]] int emulated_live_pipelines() { return live_pipelines; }

}  // namespace emulator

MTL::ComputePipelineState* MTL::ComputePipelineState::retain() {
  emulator::require(references++ > 0, "Only a live pipeline is retained");
  return this;
}

void MTL::ComputePipelineState::release() {
  emulator::require(references > 0, "Only a live pipeline is released");
  if (--references == 0) --emulator::live_pipelines;
}

uint64_t MTL::Buffer::gpuAddress() const {
  return emulator::skew_at(mlx::core::allocator::Buffer(const_cast<Buffer*>(this)).raw_ptr());
}

size_t MTL::ComputePipelineState::maxTotalThreadsPerThreadgroup() const {
  return emulator::setting("STRIDED_EMULATOR_MAX_THREADS", 1024);
}

size_t MTL::ComputePipelineState::threadExecutionWidth() const { return emulator::kSimdWidth; }

namespace mlx::core::metal {

using emulator::require;

namespace {
thread_local std::map<int, CommandEncoder> encoders;
thread_local const CommandEncoder* last_committed = nullptr;
}  // namespace

void CommandEncoder::set_input_array(const array& a, int idx, int64_t offset) {
  const int64_t start = a.offset() + offset;
  require(start >= 0 && std::cmp_less(start, std::max<size_t>(a.buffer_size(), 1)),
          "An offset lies inside its buffer");
  auto* data = static_cast<char*>(allocator::Buffer(a.buffer()).raw_ptr());
  slots_[idx] = {a.data_shared_ptr(), {}, data, a.buffer_size(), static_cast<size_t>(start), false};
  std::erase_if(in_this_encoder_, [](const auto& owner) { return owner.expired(); });
  if (in_this_encoder_.insert(a.data_shared_ptr()).second) bound_items_ += a.data_size();
}

void CommandEncoder::set_output_array(array& a, int idx, int64_t offset) {
  set_input_array(a, idx, offset);
  slots_[idx].output = true;
}

void CommandEncoder::copy_bytes(const void* data, size_t bytes, int idx) {
  require(bytes > 0 && bytes <= emulator::kMaxInlineBytes, "Inline bytes number 1 to 4096");
  auto copy = std::make_shared<std::string>(static_cast<const char*>(data), bytes);
  slots_[idx] = {{}, copy, copy->data(), bytes, 0, false};
}

void CommandEncoder::end_encoding() {
  in_ended_encoders_.merge(std::exchange(in_this_encoder_, {}));
  std::erase_if(in_ended_encoders_, [](const auto& owner) { return owner.expired(); });
  pipeline_ = nullptr;
  slots_.clear();
}

void CommandEncoder::commit() {
  require(in_this_encoder_.empty(), "An encoder ends before its command buffer is committed");
  buffer_ = std::make_unique<MTL::CommandBuffer>();
  bound_items_ = 0;
  last_committed = this;
}

bool CommandEncoder::needs_commit() const { return bound_items_ > emulator::kItemsForCommit; }

void CommandEncoder::add_temporary(array arr) {
  cpu::get_command_encoder(stream_).add_temporary(arr);
  require(!in_ended_encoders_.contains(arr.data_shared_ptr()),
          "A temporary has no fence, so it stays within one encoder");
}

// Nothing carries over to the next dispatch, so a slot that the launcher skips is seen as unbound.
void CommandEncoder::dispatch_threadgroups(MTL::Size grid_dims, MTL::Size group_dims) {
  auto slots = std::exchange(slots_, {});
  const auto* pipeline = std::exchange(pipeline_, nullptr);
  require(pipeline != nullptr, "A dispatch needs a pipeline");
  require(group_dims.width * group_dims.height * group_dims.depth <=
              pipeline->maxTotalThreadsPerThreadgroup(),
          "A threadgroup has no more threads than its pipeline allows");
  require(std::max(grid_dims.width * group_dims.width, grid_dims.height * group_dims.height) <=
              UINT32_MAX,
          "An axis of a grid has under 2^32 threads");
  const auto is_committed = [](const auto& one) { return one.second.buffer_->threadgroups == 0; };
  require(last_committed != this || buffer_->threadgroups > 0 ||
              std::ranges::all_of(encoders, is_committed),
          "A queue can fill, so a commit follows those of the streams that it may wait for");
  require(last_committed != this || needs_commit(),
          "After a commit inside a node, MLX must commit too, or it adds a handler too late");
  buffer_->threadgroups += grid_dims.width * grid_dims.height * grid_dims.depth;
  require(buffer_->threadgroups <= emulator::setting("STRIDED_EMULATOR_WATCHDOG", SIZE_MAX),
          "A command buffer ends before the watchdog meets it");

  emulator::Request request{};
  pipeline->library.path.copy(request.library.data(), request.library.size() - 1);
  ("emulated_" + pipeline->function).copy(request.function.data(), request.function.size() - 1);
  request.groups = emulator::checked_size(grid_dims);
  request.threads = emulator::checked_size(group_dims);
  auto starts = emulator::place_slots(slots, request);
  cpu::get_command_encoder(stream_).dispatch([request, starts, slots, pipeline] {
    const auto alive = [](const auto& slot) {
      return slot.second.inline_bytes || !slot.second.owner.expired();
    };
    try {
      require(std::ranges::all_of(slots, alive), "A buffer lives until its kernel starts");
      emulator::run(request, starts);
      require(std::ranges::all_of(slots, alive), "A buffer lives until its kernel ends");
      require(pipeline->references > 0, "A pipeline lives until its kernel ends");
    } catch (const std::runtime_error& error) {
      std::fprintf(stderr, "%s\n", error.what());  // np.array(x) swallows what evaluation raises
      throw;
    }
  });
}

MTL::Library* Device::get_library(const std::string& name,
                                  const strided::CompileOptions& compile_options,
                                  const std::function<std::string(void)>& builder) {
  require(compile_options.math_mode == strided::MathMode::Safe, "Only safe math is emulated");
  const std::lock_guard lock(mutex_);
  if (!libraries_.contains(name)) {
    emulator::Child compiler(
        {"env", "PYTHONPATH=" EMULATOR_TOOLS, EMULATOR_PYTHON, "-S", "-m", "msl", EMULATOR_CACHE});
    const std::string source = builder();
    compiler.write(source.data(), source.size());
    libraries_[name] = {
        compiler.finish("[metal::Device] Unable to build metal library from source")};
  }
  return &libraries_[name];
}

MTL::ComputePipelineState* Device::get_kernel(const std::string& base_name, MTL::Library* mtl_lib) {
  const std::lock_guard lock(mutex_);
  MTL::ComputePipelineState*& state = pipelines_[mtl_lib][base_name];
  if (state == nullptr) {
    state = new MTL::ComputePipelineState{*mtl_lib, base_name};
    ++emulator::live_pipelines;
  }
  return state;
}

void Device::clear_library(const std::string& name) {
  const std::lock_guard lock(mutex_);
  const auto library = libraries_.find(name);
  if (library == libraries_.end()) return;
  for (const auto& [function, state] : pipelines_[&library->second]) state->release();
  pipelines_.erase(&library->second);
  libraries_.erase(library);
}

Device& device(mlx::core::Device) {
  static auto* instance = new Device;
  return *instance;
}

CommandEncoder& get_command_encoder(Stream s) {
  cpu::get_command_encoder(s);  // throws for another thread's stream, as Metal's does
  return encoders.try_emplace(s.index, s).first->second;
}

}  // namespace mlx::core::metal
