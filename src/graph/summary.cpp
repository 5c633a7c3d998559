#include "graph/summary.h"

#include <algorithm>

#include "graph/evaluate.h"
#include "graph/internals.h"
#include "graph/primitive.h"

namespace strided {
namespace {

// A longer tape is left to MLX, since no kernel of ours would hold it.
constexpr size_t kLongestTape = kMaxSteps;

bool is_unsafe_in_mlx(const Meaning& meaning, const mx::array& array) {
  // A GPU's softmax is sound if it sums in float32.
  if (meaning.kind == NodeKind::Softmax && uses_gpu(array.primitive().stream())) {
    return array.dtype() != mx::float32 &&
           !static_cast<const mx::Softmax&>(array.primitive()).state();
  }
  return reduces(meaning.kind) ||
         (info(meaning.op).has(kDivides) && is_integer(to_dtype(array.dtype()).type));
}

bool broadcasts_to(const mx::Shape& shape, const mx::Shape& whole) {
  const auto fits = [](int extent, int target) { return extent == 1 || extent == target; };
  return shape.size() <= whole.size() &&
         std::equal(shape.begin(), shape.end(), whole.end() - shape.size(), fits);
}

void summarize_compiled(const mx::Compiled& compiled, const mx::Shape& shape, Summary& summary) {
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
    summary.form = Summary::Stock;
    summary.meaning = *meaning;
    summary.unsafe_in_mlx = is_unsafe_in_mlx(*meaning, array);
  } else if (const Strided* own = Strided::of(array)) {
    summary.form = Summary::Lowered;
    summary.meaning = {own->region().root().kind};
  } else if (const mx::Compiled* compiled = as_compiled(primitive)) {
    summarize_compiled(*compiled, array.shape(), summary);
  }
  return summary;
}

}  // namespace strided
