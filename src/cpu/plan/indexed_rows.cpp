#include "cpu/plan/indexed_rows.h"

#include <utility>

#include "loop/rewrite.h"

namespace strided::cpu {
namespace {

// A longer line hides the steps of its index.
constexpr int64_t kMaxLineAsRow = 128;
// A shorter one wastes most of a chunk, and lanes do better along another axis.
constexpr int64_t kMinLineAsRow = 4;

bool has_lines_to_make_rows(const Loop& loop) {
  if (loop.body.reduces() || loop.rank() < 2 || loop.extents.back() > kMaxLineAsRow ||
      loop.extents.back() < kMinLineAsRow)
    return false;
  for (int i = 0; i < loop.operand_count(); ++i) {
    if (loop.operand(i).jumps_along(loop.rank() - 1)) return false;
  }
  return true;
}

}  // namespace

Loop with_indexed_rows(Loop loop) {
  if (has_lines_to_make_rows(loop)) loop.kept_rank = loop.rank() - 1;
  if (!loop.has_rows()) return loop;
  return rewrite(
      loop, [&](int number, const std::vector<int>& renamed, Editor& edit) -> std::optional<int> {
        const Step& step = loop.body.steps[number];
        if (step.kind != StepKind::Gather) return std::nullopt;
        Operand operand = loop.loads[*step.load()];
        if (loop.varies_within_row(operand)) return std::nullopt;
        int offset = renamed[step.args[0]];
        for (int axis = 0; axis < loop.kept_rank; ++axis) {
          const int64_t stride = std::exchange(operand.strides_bytes[axis], 0);
          if (stride == 0) continue;
          Operand position{kNoBuffer, Type::U32, 0, Dims(loop.rank())};
          position.strides_bytes[axis] = 1;
          const int bytes =
              edit.apply(Op::Multiply, edit.convert(StepKind::Cast, edit.load(position), Type::I64),
                         edit.constant(Type::I64, stride));
          offset = edit.apply(Op::Add, edit.convert(StepKind::Cast, offset, Type::I64), bytes);
          Jumps& jumps = *operand.jumps;
          jumps.distances[axis] = std::abs(stride);
          (stride < 0 ? jumps.reach.lowest : jumps.reach.highest) +=
              stride * (loop.extents[axis] - 1);
        }
        // The steps of a tile's rows run past the last, on whatever their buffers hold.
        const auto bound = [&](Op op, int64_t limit) {
          offset = edit.apply(op, edit.convert(StepKind::Cast, offset, Type::I64),
                              edit.constant(Type::I64, limit));
        };
        bound(Op::Maximum, operand.jumps->reach.lowest);
        bound(Op::Minimum, operand.jumps->reach.highest);
        return edit.gather(operand, offset);
      });
}

}  // namespace strided::cpu
