#include "gpu/plan/segments.h"

#include <algorithm>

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

// first = fold(item), second = sum(term(item - centre)).
struct Shiftable {
  int first;
  int second;
  int item;
  int centre;
  Op term;
};

std::optional<Shiftable> find_shiftable(const Loop& loop) {
  const std::vector<Step>& steps = loop.body.steps;
  const std::vector<int> folds = folds_up_to(loop, 2);
  if (folds.size() != 2) return std::nullopt;
  const auto is_map = [&](int step, Op op) {
    return steps[step].kind == StepKind::Map && steps[step].op == op;
  };
  const Step& first = steps[folds[0]];
  const Step& second = steps[folds[1]];
  const Op term = first.op == Op::Maximum ? Op::Exp : Op::Square;
  if ((first.op != Op::Maximum && first.op != Op::Add) || second.op != Op::Add ||
      second.type != Type::F32 || !is_map(second.args[0], term)) {
    return std::nullopt;
  }
  const int difference = steps[second.args[0]].args[0];
  if (!is_map(difference, Op::Subtract)) return std::nullopt;
  const auto [item, centre, unused] = steps[difference].args;
  if (item != first.args[0] || schedule(loop).per_element[centre]) return std::nullopt;
  if (term == Op::Exp && centre != folds[0]) return std::nullopt;
  return Shiftable{folds[0], folds[1], item, centre, term};
}

// What a segment stores: its `first` fold, its sum about a centre of its own and, for squares, its
// count and the sum of its differences.
std::vector<int> add_shifted_folds(Loop& partial, const Shiftable& found) {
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

Loop without_stores(Loop loop) {
  loop.stores.clear();
  loop.body.results.clear();
  return loop;
}

}  // namespace

bool has_shiftable_pass(const Loop& loop) { return find_shiftable(loop).has_value(); }

SegmentedRows split_rows(const Loop& loop, int64_t segments, bool shift, int64_t& scratch_bytes) {
  const std::optional<Shiftable> shifted = shift ? find_shiftable(loop) : std::nullopt;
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
  const std::vector<Operand> joined =
      store_in_scratch(join, ends_here ? std::vector<int>{} : folds, 1, scratch_bytes);
  std::fill(join.extents.begin() + join.kept_rank, join.extents.end(), 1);
  join.extents.back() = segments;
  SegmentedRows split{
      rewrite(partial),
      rewrite(
          join, [&](int step, const std::vector<int>& renamed, Editor& edit) -> std::optional<int> {
            if (position(step) == std::ssize(folds)) return std::nullopt;
            const bool moves = shifted && step == shifted->second;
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
                if (position(step) == std::ssize(folds)) return std::nullopt;
                return edit.load(joined[position(step)]);
              }));
  if (!rest.body.reduces()) rest.kept_rank = rest.rank();
  simplify(rest);
  return split;
}

}  // namespace strided::gpu
