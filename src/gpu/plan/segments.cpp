#include "gpu/plan/segments.h"

#include <algorithm>

#include "gpu/plan/shifted_sums.h"
#include "loop/rewrite.h"
#include "loop/simplify.h"

namespace strided::gpu {
namespace {

constexpr int64_t kScratchAlignment = 16;

std::vector<int> folds_up_to(const Loop& loop, int pass) {
  const Schedule when = schedule(loop);
  std::vector<int> folds;
  for (int i = 0; i < std::ssize(loop.body.steps); ++i) {
    if (loop.body.steps[i].kind == StepKind::Reduce && when.pass[i] <= pass) folds.push_back(i);
  }
  return folds;
}

// If it and its first are all that the first two passes fold.
std::optional<ShiftedSum> find_shiftable(const Loop& loop) {
  const std::vector<int> folds = folds_up_to(loop, 2);
  const auto found = folds.size() == 2 ? shifted_sum_at(loop, folds[1]) : std::nullopt;
  return found && found->term != Op::Subtract ? found : std::nullopt;
}

// What a segment stores: its `first` fold, its sum about a centre of its own and, for squares, its
// count and the sum of its differences.
std::vector<int> add_shifted_folds(Loop& partial, const ShiftedSum& found) {
  Editor edit(partial);
  std::vector<int> results{found.first};
  int centre = found.first;
  int count = 0;
  if (found.term == Op::Square) {
    count = edit.fold(Op::Add, edit.constant(Type::F32, identity_bits(Op::Multiply, Type::F32)));
    centre = edit.apply(Op::Divide, found.first, count);
  }
  const int difference = edit.apply(Op::Subtract, found.item, centre);
  results.push_back(edit.fold(Op::Add, edit.apply(found.term, difference)));
  if (found.term == Op::Square)
    results.insert(results.end(), {count, edit.fold(Op::Add, difference)});
  return results;
}

// A segment's sum, moved from its own centre to the row's.
int recentre(Editor& edit, Op term, const std::vector<Operand>& partials, int centre) {
  const int first = edit.load(partials[0]);
  const int sum = edit.load(partials[1]);
  if (term == Op::Exp) {
    const int scale = edit.apply(Op::Exp, edit.apply(Op::Subtract, first, centre));
    // A segment of nothing but -inf has a NaN for its sum.
    const int lowest = edit.constant(Type::F32, identity_bits(Op::Maximum, Type::F32));
    return edit.apply(Op::Select, edit.apply(Op::Equal, first, lowest), scale,
                      edit.apply(Op::Multiply, sum, scale));
  }
  const int count = edit.load(partials[2]);
  const int differences = edit.load(partials[3]);
  const int shift = edit.apply(Op::Subtract, edit.apply(Op::Divide, first, count), centre);
  const int slope = edit.apply(Op::Add, edit.apply(Op::Multiply, count, shift),
                               edit.apply(Op::Add, differences, differences));
  const int moved = edit.apply(Op::Add, sum, edit.apply(Op::Multiply, shift, slope));
  // An empty segment has a NaN for its centre.
  return edit.apply(Op::Select, edit.apply(Op::Equal, count, edit.constant(Type::F32, 0)), count,
                    moved);
}

// Adds stores of these steps in scratch memory, `copies` times over, and returns them.
std::vector<Operand> store_in_scratch(Loop& loop, const std::vector<int>& results, int64_t copies,
                                      int64_t& scratch_bytes) {
  for (const int result : results) {
    const Type type = loop.body.steps[result].type;
    loop.body.results.push_back(result);
    Operand& store =
        loop.stores.emplace_back(Operand{kScratchBuffer, type, scratch_bytes, Dims(loop.rank())});
    int64_t bytes = item_bytes(type);
    for (int axis = loop.kept_rank - 1; axis >= 0; --axis) {
      store.strides_bytes[axis] = bytes;
      bytes *= loop.extents[axis];
    }
    scratch_bytes += ceil_div(bytes * copies, kScratchAlignment) * kScratchAlignment;
  }
  return {loop.stores.end() - std::ssize(results), loop.stores.end()};
}

// What the `rest` of a loop needs of its rows' values that are known after `passes`. It would
// otherwise compute them again for each element.
std::vector<int> row_values_for(const Loop& rest, int passes) {
  const std::vector<Step>& steps = rest.body.steps;
  const Schedule when = schedule(rest);
  std::vector<bool> varies;
  for (const Step& step : steps) {
    varies.push_back(step.accumulates() ||
                     (step.load() && rest.items(rest.loads[*step.load()]) > 1) ||
                     std::any_of(step.args.begin(), step.args.begin() + step.arity(),
                                 [&](int arg) { return varies[arg]; }));
  }
  const auto is_known = [&](int i) {
    const bool widens = steps[i].kind == StepKind::Cast && is_half(steps[steps[i].args[0]].type);
    return varies[i] && !when.per_element[i] && when.pass[i] <= passes && steps[i].arity() > 0 &&
           !widens;
  };
  const std::vector<bool> needed = rest.body.needed_by(rest.body.results, is_known);
  std::vector<int> values;
  for (int i = 0; i < std::ssize(steps); ++i) {
    if (needed[i] && is_known(i)) values.push_back(i);
  }
  return values;
}

Loop without_stores(Loop loop) {
  loop.stores.clear();
  loop.body.results.clear();
  return loop;
}

}  // namespace

SegmentedRows split_rows(const Loop& loop, int64_t segments, int64_t& scratch_bytes) {
  const std::optional<ShiftedSum> shifted = find_shiftable(loop);
  const int passes = shifted ? 2 : 1;
  const std::vector<int> folds = folds_up_to(loop, passes);
  const auto position = [&](int step) { return std::ranges::find(folds, step) - folds.begin(); };

  const Schedule when = schedule(loop);
  const bool ends_folds = when.passes == passes;
  // A shifted pass does not know the row's first fold, which a stored value may need.
  const Loop elements = with_stores(loop, true);
  const bool ends_here = ends_folds && std::ranges::all_of(elements.body.results, [&](int step) {
                           return when.pass[step] == 0;
                         });

  Loop partial = ends_here ? elements : without_stores(loop);
  std::vector<Operand> partials = store_in_scratch(
      partial, shifted ? add_shifted_folds(partial, *shifted) : folds, segments, scratch_bytes);
  for (Operand& load : partials)
    load.strides_bytes.back() = loop.kept_size() * item_bytes(load.type);

  Loop join = ends_folds ? with_stores(loop, false) : without_stores(loop);
  std::vector<int> handed = row_values_for(ends_folds ? elements : loop, passes);
  if (loop.operand_count() + partials.size() + handed.size() > kMaxOperands) handed = folds;
  if (ends_here) handed.clear();
  const std::vector<Operand> joined = store_in_scratch(join, handed, 1, scratch_bytes);
  std::fill(join.extents.begin() + join.kept_rank, join.extents.end(), 1);
  join.extents.back() = segments;
  SegmentedRows split{
      rewrite(partial),
      rewrite(
          join, [&](int step, const std::vector<int>& renamed, Editor& edit) -> std::optional<int> {
            if (position(step) == std::ssize(folds)) return std::nullopt;
            const bool moves = shifted && step == shifted->sum;
            return edit.fold(loop.body.steps[step].op,
                             moves
                                 ? recentre(edit, shifted->term, partials, renamed[shifted->centre])
                                 : edit.load(partials[position(step)]));
          })};
  simplify(split.join);
  if (ends_here) return split;

  Loop& rest = split.rest.emplace(
      rewrite(ends_folds ? elements : loop,
              [&](int step, const std::vector<int>&, Editor& edit) -> std::optional<int> {
                const auto found = std::ranges::find(handed, step);
                if (found == handed.end()) return std::nullopt;
                return edit.load(joined[found - handed.begin()]);
              }));
  if (!rest.body.reduces()) rest.kept_rank = rest.rank();
  simplify(rest);
  return split;
}

}  // namespace strided::gpu
