// A graph of known shapes, lowered so that our kernels alone run it, inside one node.
#pragma once

#include <vector>

#include "fuse/tape.h"

namespace strided {

class KernelSequence {
 public:
  // `root` is resolved, and nothing else holds the nodes between it and `inputs`.
  KernelSequence(const Arrays& inputs, mx::array root);

  // Each step is a Strided node.
  [[nodiscard]] const Tape& tape() const { return tape_; }
  [[nodiscard]] const mx::Shape& shape() const { return shape_; }

  void run(const Arrays& inputs, mx::array& output, const mx::Stream& stream) const;

 private:
  mx::Shape shape_;
  Tape tape_;
  std::vector<int> reads_;  // of each value
};

}  // namespace strided
