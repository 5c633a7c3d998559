#include "runtime/call.h"

#include <limits>

#include "host/memory.h"
#include "runtime/settings.h"

namespace strided {
namespace {

void place_output(const RegionPlan& plan, const RegionPlan::Result& result,
                  std::span<const mx::array> inputs, mx::array& output, const mx::Stream& stream) {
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
  if (plan.needs_whole_words && output.nbytes() % gpu::kWordBytes != 0)
    return share(*allocate_scratch(static_cast<int64_t>(output.nbytes()), stream));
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

}  // namespace

void Call::place_outputs(const mx::Stream& stream) const {
  for (size_t i = 0; i < outputs.size(); ++i)
    place_output(*plan, plan->results[i], inputs, outputs[i], stream);
}

void Call::add_addresses(std::vector<std::byte*>& addresses, const mx::Stream& stream) const {
  for (const mx::array& input : inputs)
    addresses.push_back(address_in(input, origin_of(input, stream)));
  for (const mx::array& output : outputs) addresses.push_back(address_in(output, output.offset()));
}

gpu::BufferBinding Call::binding(const gpu::BuiltLaunch::Slot& slot,
                                 const gpu::BufferBinding& scratch,
                                 const mx::Stream& stream) const {
  const auto [buffer, offset_bytes, written] = slot;
  if (buffer == gpu::kScratchBuffer)
    return {scratch.array, scratch.offset_bytes + offset_bytes, written};
  const mx::array& array =
      buffer < std::ssize(inputs) ? inputs[buffer] : outputs[buffer - inputs.size()];
  return {&array, origin_of(array, stream) + offset_bytes, written};
}

std::optional<uint64_t> Call::bits_of(const gpu::BuiltLaunch::Scalar& scalar,
                                      const mx::Stream& stream) const {
  const mx::array& input = inputs[scalar.buffer];
  return bits_on_host(input, origin_of(input, stream) + scalar.offset_bytes, scalar.bytes);
}

void Call::give_scalars(const gpu::BuiltLaunch& launch, std::span<std::byte> copy_of_arguments,
                        const mx::Stream& stream) const {
  for (const auto& scalar : launch.scalars) {
    if (const auto bits = bits_of(scalar, stream)) launch.give(scalar, *bits, copy_of_arguments);
  }
}

std::optional<mx::array> allocate_scratch(int64_t bytes, const mx::Stream& stream) {
  if (bytes == 0) return std::nullopt;
  // An extent has 31 bits.
  const int64_t words = ceil_div(bytes, sizeof(uint64_t));
  const auto rows = static_cast<int>(ceil_div(words, std::numeric_limits<int>::max()));
  mx::array scratch({rows, static_cast<int>(ceil_div(words, rows))}, mx::uint64, nullptr, {});
  gpu::allocate(scratch, stream);
  return scratch;
}

}  // namespace strided
