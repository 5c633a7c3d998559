// The nodes between some inputs and outputs, kept so that they can be made again over other inputs.
#pragma once

#include <memory>
#include <utility>
#include <vector>

#include "host/nodes.h"

namespace strided {

// Arrays of the same shapes and dtypes, with no values.
Arrays placeholders_for(const Arrays& arrays);

// Its values are numbered: the inputs, the constants, and then the results of each step.
class Tape {
 public:
  struct Step {
    std::shared_ptr<mx::Primitive> primitive;
    std::vector<int> operands;
    std::vector<mx::Shape> shapes;
    std::vector<mx::Dtype> dtypes;

    // These append the step's results to `values`.
    void make_as_recorded(Arrays args, Arrays& values) const;
    void make_with_inferred_shapes(const Arrays& args, Arrays& values) const;
  };

  Tape(const Arrays& inputs, const Arrays& outputs);

  // `make(step, args, values)` appends what stands for the step's results.
  template <typename Make>
  Arrays replay(Arrays inputs, const Make& make) const {
    Arrays values = std::move(inputs);
    values.reserve(values.size() + constants_.size() + steps_.size());
    values.insert(values.end(), constants_.begin(), constants_.end());
    for (const Step& step : steps_) make(step, picked(values, step.operands), values);
    return picked(values, outputs_);
  }

  // For inputs of the recorded shapes.
  [[nodiscard]] Arrays replay(Arrays inputs) const;

  [[nodiscard]] const Arrays& constants() const { return constants_; }
  [[nodiscard]] const std::vector<Step>& steps() const { return steps_; }
  [[nodiscard]] const std::vector<int>& outputs() const { return outputs_; }

 private:
  static Arrays picked(const Arrays& values, const std::vector<int>& numbers);

  Arrays constants_;
  std::vector<Step> steps_;
  std::vector<int> outputs_;
};

}  // namespace strided
