#include "host/faults.h"

#include <algorithm>

#include "host/internals.h"
#include "host/memory.h"
#include "host/releases.h"
#include "host/streams.h"
#include "mlx/backend/cuda/cuda.h"
#include "mlx/ops.h"

namespace strided {
namespace {

// A sum of this many items, such as one over the chosen experts, errs no more than a few adds do.
constexpr size_t kLongestShortRow = 8;

// MLX may misread an overlapping view, which the result of these nodes is not.
bool is_made_afresh(const mx::array& array) {
  if (!is_pending(array)) return false;
  const Meaning* const meaning = look_up(array.primitive());
  if (meaning == nullptr) return stock_name(array.primitive()).starts_with("Gather");
  return meaning->kind == NodeKind::Map || meaning->kind == NodeKind::Softmax ||
         meaning->kind == NodeKind::Gather || meaning->kind == NodeKind::GatherAxis;
}

[[gnu::noinline]] bool is_sound_on_gpu(NodeKind reduction, const mx::array& array) {
  if (reduction == NodeKind::Scan)
    return !is_half(to_dtype(array.dtype()).type) && is_made_afresh(array.inputs()[0]);
  if (reduction == NodeKind::Softmax) {
    return array.dtype() == mx::float32 || as<mx::Softmax>(array).state();
  }
  const mx::array& operand = array.inputs()[0];
  if (array.dtype() == mx::float16) return false;  // it may be a mean
  return reduction == NodeKind::Reduce && operand.size() != 0 &&
         operand.size() <= kLongestShortRow * array.size() && is_made_afresh(operand);
}

// Whether it is vmap's work, or may yet be.
[[gnu::noinline]] bool may_be_batched(const mx::array& array) {
  const auto differs = [&](const mx::array& input) { return input.shape() != array.shape(); };
  return is_marked_as_tracer(array) || std::ranges::any_of(array.inputs(), differs);
}

// Whether its bytes may be other than 0 and 1, as after a view of uint8 items.
[[gnu::noinline]] bool may_hold_odd_bools(const mx::array* array) {
  for (; is_pending(*array); array = array->inputs().data()) {
    const Meaning* const meaning = look_up(array->primitive());
    if (meaning == nullptr) return true;
    if (writes_memory(meaning->kind) && meaning->kind != NodeKind::Full)
      return meaning->kind == NodeKind::Contiguous ||
             (meaning->kind >= NodeKind::Gather && !reduces(meaning->kind));
  }
  return true;
}

bool may_leave_its_buffer(const mx::array* array) {
  for (; is_pending(*array); array = array->inputs().data()) {
    const Meaning* const meaning = look_up(array->primitive());
    if (meaning == nullptr || meaning->kind == NodeKind::Window) return meaning != nullptr;
    if (meaning->kind >= NodeKind::Reshape) return false;  // which is asked in its turn
  }
  return array->data_shared_ptr() != nullptr && array->size() != 0 &&
         !stays_inside(*array, array->buffer_size());
}

}  // namespace

bool is_unsafe_in_mlx(const Meaning& meaning, const mx::array& array) {
  const mx::Stream& stream = array.primitive().stream();
  if (reduces(meaning.kind)) return !uses_gpu(stream) || !is_sound_on_gpu(meaning.kind, array);
  if (meaning.kind == NodeKind::SliceUpdate) return !kBatchesUpdates && is_marked_as_tracer(array);
  if (meaning.kind != NodeKind::Map) return false;
  const OpInfo& op = info(meaning.op);
  if (array.dtype() == mx::complex64)
    return op.has(kCostly) || meaning.op == Op::Abs;  // they overflow early
  if (op.has(kBitwise)) return may_be_batched(array);
  if (is_integer(to_dtype(array.dtype()).type)) return op.has(kDivides);
  return op.has(kApproximate) && stream.device.type == mx::Device::cpu;
}

bool has_unsafe_input(const Meaning& meaning, const mx::array& array) {
  if (meaning.kind < NodeKind::Reshape) return false;  // a view reads nothing
  const bool computes = meaning.kind == NodeKind::Map || meaning.kind == NodeKind::Cast;
  return std::ranges::any_of(array.inputs(), [&](const mx::array& input) {
    const bool is_condition = meaning.op == Op::Select && &input == array.inputs().data();
    return may_leave_its_buffer(&input) ||
           (computes && input.dtype() == mx::bool_ && !is_condition && may_hold_odd_bools(&input));
  });
}

void batch_update(Arrays& args, std::vector<int>& axes, const mx::Stream& stream) {
  if (axes[0] < 0 || axes[1] >= 0) return;
  mx::Shape shape = args[1].shape();
  shape.insert(shape.begin(), args[0].shape(axes[0]));
  args[1] = mx::broadcast_to(args[1], shape, stream);
  axes[1] = 0;
}

// On CUDA, a cast from complex64 to a real type. Every complex `abs` ends in one.
bool is_miscompiled(const mx::array& array) {
  return array.primitive().stream().device == mx::Device::gpu && mx::cu::is_available() &&
         stock_name(array.primitive()) == "AsType" && array.inputs()[0].dtype() == mx::complex64;
}

}  // namespace strided
