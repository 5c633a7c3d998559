#include "fuse/tape.h"

#include <algorithm>
#include <iterator>

#include "fuse/walk.h"
#include "host/id_map.h"
#include "host/meaning.h"

namespace strided {
namespace {

// A file is read once, and its array is then a constant.
bool is_step(const mx::array& array) {
  return is_pending(array) && stock_name(array.primitive()) != "Load";
}

void append_nodes(const Tape::Step& step, std::vector<mx::Shape> shapes, const Arrays& args,
                  Arrays& values) {
  std::ranges::move(mx::array::make_arrays(std::move(shapes), step.dtypes, step.primitive, args),
                    std::back_inserter(values));
}

}  // namespace

Arrays placeholders_for(const Arrays& arrays) {
  Arrays placeholders;
  placeholders.reserve(arrays.size());
  for (const mx::array& array : arrays)
    placeholders.emplace_back(array.shape(), array.dtype(), nullptr, Arrays{});
  return placeholders;
}

void Tape::Step::make_as_recorded(Arrays args, Arrays& values) const {
  if (shapes.size() > 1) return append_nodes(*this, shapes, args, values);
  values.emplace_back(shapes[0], dtypes[0], primitive, std::move(args));
}

void Tape::Step::make_with_inferred_shapes(const Arrays& args, Arrays& values) const {
  append_nodes(*this, primitive->output_shapes(args), args, values);
}

Tape::Tape(const Arrays& inputs, const Arrays& outputs) {
  Walk walk;
  walk.run(refs_to(outputs), {.stops = refs_to(inputs), .admit = is_step});
  IdMap numbers;
  int count = 0;
  for (const mx::array& input : inputs) numbers.insert(input.id(), count++);
  const auto note_constant = [&](const mx::array& array) {
    if (is_step(array) || numbers.insert(array.id(), count) != count) return;
    constants_.push_back(array);
    ++count;
  };
  std::ranges::for_each(outputs, note_constant);
  for (const int vertex : walk.order)
    std::ranges::for_each(walk.vertices[vertex].array->inputs(), note_constant);

  for (auto vertex = walk.order.rbegin(); vertex != walk.order.rend(); ++vertex) {
    const mx::array& node = *walk.vertices[*vertex].array;
    if (numbers.find(node.id()) != IdMap::kAbsent) continue;  // with a sibling
    Step& step = steps_.emplace_back(Step{node.primitive_ptr()});
    for (const mx::array& input : node.inputs()) step.operands.push_back(numbers.find(input.id()));
    for (const mx::array& result : node.outputs()) {
      step.shapes.push_back(result.shape());
      step.dtypes.push_back(result.dtype());
      numbers.insert(result.id(), count++);
    }
  }
  for (const mx::array& output : outputs) outputs_.push_back(numbers.find(output.id()));
}

Arrays Tape::replay(Arrays inputs) const {
  return replay(std::move(inputs), [](const Step& step, Arrays args, Arrays& values) {
    step.make_as_recorded(std::move(args), values);
  });
}

Arrays Tape::picked(const Arrays& values, const std::vector<int>& numbers) {
  Arrays arrays;
  arrays.reserve(numbers.size());
  for (const int number : numbers) arrays.push_back(values[number]);
  return arrays;
}

}  // namespace strided
