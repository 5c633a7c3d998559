#include "host/memory.h"

#include <sys/mman.h>

#include <cstdlib>
#include <cstring>
#include <sstream>
#include <stdexcept>
#include <utility>

#include "cpu/plan/units.h"
#include "host/gpu.h"
#include "host/internals.h"
#include "host/streams.h"
#include "mlx/memory.h"
#include "mlx/utils.h"

namespace strided {
namespace {

constexpr size_t kHugePageBytes = size_t{2} << 20;
// On CUDA, MLX keeps a buffer this small in host memory. Reading a larger one would move it there.
constexpr size_t kMaxHostBytes = 8;
// A smaller result gains too little from starting on a cache line.
constexpr size_t kMinAlignedBytes = size_t{64} << 10;
#ifdef __APPLE__
constexpr size_t kAlignmentBytes = 1;  // MLX's buffers start on a page there
#else
constexpr size_t kAlignmentBytes = cpu::kLineBytes;
#endif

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

// As the deleter of a pointer to a buffer, it owns the buffer too.
struct Attachment {
  std::shared_ptr<mx::array::Data> buffer;
  std::shared_ptr<void> payload;

  void operator()(mx::array::Data* /*unused*/) { *this = {}; }
};

}  // namespace

void allocate(mx::array& array, const mx::Stream& stream) {
  if (stream.device.type == mx::Device::gpu) return gpu::allocate(array, stream);
  const bool aligns = !uses_gpu(stream) && array.nbytes() >= kMinAlignedBytes;
  allocate_on_cpu(array, aligns ? kAlignmentBytes : 1);
}

std::optional<uint64_t> bits_on_host(const mx::array& array, int64_t offset_bytes, int bytes) {
  if (array.status() != mx::array::Status::available || array.buffer_size() > kMaxHostBytes)
    return std::nullopt;
  uint64_t bits = 0;
  mx::allocator::Buffer buffer = array.buffer();
  std::memcpy(&bits, static_cast<const std::byte*>(buffer.raw_ptr()) + offset_bytes, bytes);
  return bits;
}

bool is_donatable(const mx::array& input, size_t holders) {
  return std::cmp_equal(use_count(input), holders) && input.data_shared_ptr().use_count() == 1 &&
         input.data_shared_ptr()->is_owned();
}

void attach(std::shared_ptr<void> payload, mx::array& empty) {
  empty.set_data(mx::allocator::malloc(0));
  auto& data = const_cast<std::shared_ptr<mx::array::Data>&>(empty.data_shared_ptr());
  data = {data.get(), Attachment{data, std::move(payload)}};
}

void* attached_to(const mx::array& array) {
  return std::get_deleter<Attachment>(array.data_shared_ptr())->payload.get();
}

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

}  // namespace strided
