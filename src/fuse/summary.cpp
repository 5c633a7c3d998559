#include "fuse/summary.h"

#include <algorithm>

#include "fuse/long_scans.h"
#include "fuse/primitive.h"
#include "host/fast_ops.h"
#include "host/faults.h"
#include "host/internals.h"
#include "host/streams.h"

namespace strided {
namespace {

// A longer tape is left to MLX, since no kernel of ours would hold it.
constexpr size_t kLongestTape = kMaxSteps;

bool broadcasts_to(const mx::Shape& shape, const mx::Shape& whole) {
  const auto fits = [](int extent, int target) { return extent == 1 || extent == target; };
  return shape.size() <= whole.size() &&
         std::equal(shape.begin(), shape.end(), whole.end() - shape.size(), fits);
}

[[gnu::noinline]] void summarize_compiled(const mx::Compiled& compiled, const mx::Shape& shape,
                                          Summary& summary) {
  const std::vector<mx::array>& tape = tape_of(compiled);
  if (tape.empty() || tape.size() > kLongestTape || outputs_of(compiled).size() != 1 ||
      outputs_of(compiled)[0].id() != tape.back().id()) {
    return;
  }
  bool unsafe_in_mlx = false;
  for (const mx::array& entry : tape) {
    const std::optional<Meaning> meaning = meaning_on_tape(entry);
    if (!meaning) return;
    // A shapeless function's result has the shape of its operands, whatever it is broadcast to.
    if (has_fixed_shape(entry, meaning->kind) && !broadcasts_to(entry.shape(), shape)) return;
    unsafe_in_mlx = unsafe_in_mlx || is_unsafe_in_mlx(*meaning, entry);
  }
  summary.form = Summary::Compiled;
  summary.meaning = {NodeKind::Map};
  summary.unsafe_in_mlx = unsafe_in_mlx;
}

}  // namespace

Summary summarize(const mx::array& array) {
  mx::Primitive& primitive = array.primitive();
  Summary summary{.on_gpu = uses_gpu(primitive.stream()),
                  .stream = primitive.stream().index,
                  .bytes = array.nbytes()};
  if (const std::optional<Meaning> meaning = meaning_of(array)) {
    if (meaning->kind == NodeKind::Scan && has_long_rows(array)) {
      summary.opening = Summary::LongScan;
      return summary;
    }
    summary.form = Summary::Stock;
    summary.meaning = *meaning;
    summary.unsafe_in_mlx = is_unsafe_in_mlx(*meaning, array) || has_unsafe_input(*meaning, array);
    if (reduces(meaning->kind)) summary.bytes = std::max(summary.bytes, array.inputs()[0].nbytes());
    // An array that exists, such as a KV cache, is updated in place.
    if (updates(meaning->kind) && !is_pending(array.inputs()[0]))
      summary.bytes = std::max(array.inputs()[1].nbytes(), array.inputs().back().nbytes());
  } else if (const Strided* own = Strided::of(array)) {
    if (!array.siblings().empty()) return summary;
    summary.form = Summary::Lowered;
    summary.meaning = {own->region().root().kind};
  } else if (const mx::Compiled* compiled = as_compiled(primitive)) {
    summarize_compiled(*compiled, array.shape(), summary);
    if (summary.form == Summary::Compiled && has_unsafe_input(summary.meaning, array))
      summary.unsafe_in_mlx = true;
  } else if (fast_op_of(array)) {
    summary.opening = Summary::FastOp;
    summary.bytes = array.inputs()[0].nbytes();
  }
  return summary;
}

size_t fingerprint(const mx::array& array) {
  RegionCode words;
  if (const Strided* own = Strided::of(array)) {
    words = own->region().code();
  } else if (const std::optional<Meaning> meaning = meaning_of(array)) {
    read_params(array, meaning->kind, words);
  }
  words.insert(words.end(), array.shape().begin(), array.shape().end());
  return std::hash<std::string_view>{}(
      {reinterpret_cast<const char*>(words.data()), words.size() * sizeof(words[0])});
}

}  // namespace strided
