#include "fuse/splice.h"

namespace strided {

void Splice::add(const mx::array& array) {
  const Strided& own = *Strided::of(array);
  std::vector<int32_t> renamed;
  for (Node node : own.region().nodes()) {
    std::vector<int32_t> args;
    for (const int arg : node.args) args.push_back(renamed[arg]);
    node.args = args;
    const auto next_input = static_cast<int32_t>(inputs_.size());
    if (node.kind == NodeKind::Input) {
      const mx::array& input = array.inputs()[node.params[0]];
      if (const auto [known, is_new] = numbers_.try_emplace(input.id(), written_); !is_new) {
        renamed.push_back(known->second);
        continue;
      }
      inputs_.push_back(input);
      boundaries_.push_back(own.boundaries()[node.params[0]]);
      node.params = {&next_input, 1};
    }
    append(code_, node);
    renamed.push_back(written_++);
  }
  numbers_[array.id()] = renamed.back();
}

void Splice::keep(const mx::array& node, Words stored_shape) {
  results_.push_back(numbers_.at(node.id()));
  stored_shapes_.insert(stored_shapes_.end(), stored_shape.begin(), stored_shape.end());
}

std::shared_ptr<const Executable> Splice::executable() const {
  if (results_.size() < 2) return Executable::get(code_);
  RegionCode code = code_;
  const Words loop_shape = Words(stored_shapes_).first(stored_shapes_.size() / results_.size());
  append(code, {NodeKind::Results, {}, {Type::U8}, results_, loop_shape, stored_shapes_});
  return Executable::get(code);
}

std::shared_ptr<Strided> Splice::primitive(const mx::Stream& stream) const {
  return std::make_shared<Strided>(stream, executable(), boundaries_);
}

}  // namespace strided
