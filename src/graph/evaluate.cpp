#include "graph/evaluate.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstdlib>
#include <sstream>
#include <stdexcept>
#include <unordered_map>

#include "cpu/kernel.h"
#include "gpu/device.h"
#include "gpu/kernel.h"
#include "graph/nodes.h"
#include "graph/settings.h"
#include "mlx/backend/cpu/encoder.h"
#include "mlx/memory.h"
#include "mlx/utils.h"
#include "plan/cpu_units.h"

namespace strided {

struct Launch {
  Layout result;
  int64_t stored_items = 0;
  mx::Strides strides;
  mx::array::Flags flags{};
  std::vector<KernelKind> kinds;
  std::vector<std::shared_ptr<const cpu::Kernel>> cpu_kernels;
  std::vector<std::shared_ptr<const gpu::Kernel>> gpu_kernels;
};

namespace {

// As in MLX: a buffer is shared or donated only if it is at most this much too large.
constexpr size_t kSpareBytes = 16384;
constexpr size_t kHugePageBytes = size_t{2} << 20;
constexpr size_t kBuffersCompared = 64;
// A smaller result gains too little from starting on a cache line.
constexpr size_t kMinAlignedBytes = size_t{64} << 10;
#ifdef __APPLE__
constexpr size_t kAlignmentBytes = 1;  // MLX's buffers start on a page there
#else
constexpr size_t kAlignmentBytes = cpu::kLineBytes;
#endif

// An empty input has no address, so it never stands for a buffer.
int buffer_number(const std::vector<mx::array>& inputs, size_t i) {
  for (size_t earlier = i - std::min(i, kBuffersCompared); earlier < i; ++earlier) {
    if (inputs[earlier].size() != 0 &&
        inputs[earlier].data_shared_ptr() == inputs[i].data_shared_ptr()) {
      return static_cast<int>(earlier);
    }
  }
  return static_cast<int>(i);
}

// Where a plan's offsets into a buffer count from. A GPU's plan depends on their alignment. The
// CPU's does not, so it counts from the first input in the buffer and serves wherever that lies.
int64_t origin_of(const mx::array& first_in_buffer, const mx::Stream& stream) {
  return uses_gpu(stream) ? 0 : first_in_buffer.offset();
}

std::byte* address_in(const mx::array& array, int64_t offset_bytes) {
  return array.size() == 0 ? nullptr
                           : static_cast<std::byte*>(array.buffer().raw_ptr()) + offset_bytes;
}

// In place, so that the key's memory is reused.
void write_key(LaunchKey& key, const Region& region, const std::vector<mx::array>& inputs,
               const mx::Stream& stream) {
  key.gpu_index = stream.device.type == mx::Device::gpu ? stream.device.index : -1;
  key.forced_map_kind = settings.forced_map_kind;
  key.wide_indices = settings.wide_indices;
  key.threads = cpu::thread_count();
  key.inputs.resize(inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    const mx::array& input = inputs[i];
    const size_t buffer_bytes = input.size() == 0 ? 0 : input.buffer_size();
    if (input.size() != 0) check_bounds(input, buffer_bytes);
    if (i == 0) key.may_share = may_share(region, buffer_bytes);
    Layout& layout = key.inputs[i];
    layout.buffer = buffer_number(inputs, i);
    layout.offset_bytes = input.offset() - origin_of(inputs[layout.buffer], stream);
    layout.strides.assign(input.strides().begin(), input.strides().end());
    layout.donatable = input.size() != 0 && input.is_donatable() &&
                       buffer_bytes <= region.root().bytes() + kSpareBytes;
  }
}

std::shared_ptr<const Launch> plan_launch(const CompiledRegion& compiled, const LaunchKey& key,
                                          const mx::Stream& stream) {
  const Binding binding =
      bind_program(compiled.region, compiled.program(), key.inputs, key.may_share);
  auto launch = std::make_shared<Launch>();
  const Words shape = compiled.region.root().shape;
  const Dims& strides = binding.result.strides;
  launch->result = binding.result;
  launch->stored_items = binding.stored_items;
  launch->strides = mx::Strides(strides.begin(), strides.end());
  launch->flags = {is_gapless(shape, strides), is_row_major(shape, strides),
                   is_column_major(shape, strides)};
  for (const Loop& loop : binding.loops) {
    if (runs_on_gpu(compiled.region, stream)) {
      launch->gpu_kernels.push_back(gpu::prepare(loop, settings.overrides(), stream));
      launch->kinds.push_back(gpu::kind(*launch->gpu_kernels.back()));
    } else {
      launch->cpu_kernels.push_back(cpu::prepare(loop, settings.overrides()));
      launch->kinds.push_back(cpu::summarize(*launch->cpu_kernels.back()).kind);
    }
  }
  return launch;
}

// MLX counts a failed allocation as active memory for good, so it is asked only for what there is.
bool has_room_for(size_t bytes) {
  constexpr size_t kHeaderBytes = 16;
  void* volatile probe = std::malloc(bytes + kHeaderBytes);
  const bool found = probe != nullptr;
  std::free(probe);
  return found;
}

void allocate_on_cpu(mx::array& array, size_t alignment) {
  const size_t bytes = array.nbytes() + alignment - 1;
  bool possible = has_room_for(bytes);
  if (!possible) {
    mx::clear_cache();
    possible = has_room_for(bytes);
  }
  if (possible) array.set_data(mx::allocator::malloc(bytes));
  if (!possible || (array.nbytes() != 0 && array.buffer().ptr() == nullptr)) {
    throw std::runtime_error("[mlx_strided] a result must fit in memory, got " +
                             std::to_string(array.nbytes()) + " bytes.");
  }
  if (alignment > 1) {
    const auto skipped = -reinterpret_cast<uintptr_t>(array.buffer().raw_ptr()) % alignment;
    array.copy_shared_buffer(array, array.strides(), array.flags(), array.data_size(),
                             static_cast<int64_t>(skipped / array.itemsize()));
  }
#ifdef MADV_HUGEPAGE
  // Faulting in a fresh result 4 KiB at a time takes several times as long as computing it.
  if (array.nbytes() >= 2 * kHugePageBytes) {
    void* start = array.buffer().raw_ptr();
    size_t bytes = array.nbytes();
    std::align(kHugePageBytes, 0, start, bytes);
    madvise(start, bytes / kHugePageBytes * kHugePageBytes, MADV_HUGEPAGE);
  }
#endif
}

void place_output(const Launch& launch, const std::vector<mx::array>& inputs, mx::array& output,
                  const mx::Stream& stream) {
  const auto share = [&](const mx::array& owner) {
    const auto offset_items =
        (launch.result.offset_bytes + origin_of(owner, stream) - owner.offset()) /
        static_cast<int64_t>(output.itemsize());
    output.copy_shared_buffer(owner, launch.strides, launch.flags, launch.stored_items,
                              offset_items);
  };
  if (launch.result.buffer < std::ssize(inputs)) {
    share(inputs[launch.result.buffer]);
    ++(launch.kinds.empty() ? counters.views : counters.donations);
    return;
  }
  mx::Shape stored_shape = output.shape();
  for (size_t axis = 0; axis < output.ndim(); ++axis) {
    if (launch.strides[axis] == 0 && output.size() != 0) stored_shape[axis] = 1;
  }
  const bool as_allocated = launch.flags.row_contiguous || output.size() == 0;
  mx::array storage =
      as_allocated ? output : mx::array(std::move(stored_shape), output.dtype(), nullptr, {});
  if (stream.device.type == mx::Device::gpu) {
    gpu::allocate(storage, stream);
  } else {
    const bool aligns = !uses_gpu(stream) && storage.nbytes() >= kMinAlignedBytes;
    allocate_on_cpu(storage, aligns ? kAlignmentBytes : 1);
  }
  if (!as_allocated) share(storage);
}

}  // namespace

bool stays_inside(const mx::array& array, size_t buffer_bytes) {
  __int128 begin = array.offset();
  __int128 end = begin + array.itemsize();
  for (size_t axis = 0; axis < array.ndim(); ++axis) {
    const __int128 reach =
        __int128{array.strides()[axis]} * (array.shape()[axis] - 1) * array.itemsize();
    (reach < 0 ? begin : end) += reach;
  }
  return begin >= 0 && end <= buffer_bytes;
}

void check_bounds(const mx::array& array, size_t buffer_bytes) {
  if (stays_inside(array, buffer_bytes)) return;
  using mx::operator<<;
  std::ostringstream message;
  message << "[mlx_strided] a view must stay inside its buffer of " << buffer_bytes
          << " bytes, got shape " << array.shape() << " and strides " << array.strides()
          << " at byte " << array.offset() << ".";
  throw std::runtime_error(message.str());
}

bool uses_gpu([[maybe_unused]] const mx::Stream& stream) {
#ifdef STRIDED_EMULATES_GPU
  return true;
#else
  return stream.device.type == mx::Device::gpu;
#endif
}

// MLX refuses float64 on a real GPU's stream, but not on one that is emulated.
bool runs_on_gpu(const Region& region, const mx::Stream& stream) {
  const auto is_double = [](const Node& node) { return node.dtype.type == Type::F64; };
  return uses_gpu(stream) && std::ranges::none_of(region.nodes(), is_double);
}

bool may_share(const Region& region, size_t buffer_bytes) {
  return !region.has(NodeKind::Contiguous) || buffer_bytes <= region.root().bytes() + kSpareBytes;
}

void evaluate(const CompiledRegion& compiled, const std::vector<mx::array>& inputs,
              mx::array& output, const mx::Stream& stream) {
  thread_local LaunchKey key;
  write_key(key, compiled.region, inputs, stream);
  std::shared_ptr<const Launch> launch = compiled.find_launch(key);
  if (!launch) {
    launch = plan_launch(compiled, key, stream);
    compiled.remember_launch(key, launch);
  }
  place_output(*launch, inputs, output, stream);
  for (const KernelKind kind : launch->kinds) ++counters.launches[static_cast<int>(kind)];

  if (!launch->gpu_kernels.empty()) gpu::run(launch->gpu_kernels, inputs, output, stream);
  if (launch->cpu_kernels.empty()) return;
  std::vector<std::byte*> buffers;
  buffers.reserve(inputs.size() + 1);
  for (const mx::array& input : inputs)
    buffers.push_back(address_in(input, origin_of(input, stream)));
  buffers.push_back(address_in(output, output.offset()));
  // MLX keeps the inputs' buffers until the task has run.
  mx::cpu::get_command_encoder(stream).dispatch(
      [launch = std::move(launch), buffers = std::move(buffers)] {
        for (const auto& kernel : launch->cpu_kernels) cpu::run(*kernel, buffers);
      });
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

}  // namespace strided
