// Writes the regions of several Strided nodes, one after another, as one.
#pragma once

#include <unordered_map>

#include "fuse/primitive.h"

namespace strided {

class Splice {
 public:
  // The node has one result. Its inputs that were added before are read from their regions.
  void add(const mx::array& node);

  // Makes a node that was added a result, stored as NodeKind::Results says. The first has the
  // shape of the loop. With no such call, the last node is the one result.
  void keep(const mx::array& node, Words stored_shape);

  [[nodiscard]] std::shared_ptr<const Executable> executable() const;
  [[nodiscard]] std::shared_ptr<Strided> primitive(const mx::Stream& stream) const;
  [[nodiscard]] const Arrays& inputs() const { return inputs_; }

 private:
  RegionCode code_;
  int32_t written_ = 0;
  std::unordered_map<std::uintptr_t, int32_t> numbers_;  // of the inputs and the added nodes
  Arrays inputs_;
  std::vector<Boundary> boundaries_;
  std::vector<int32_t> results_;
  std::vector<int32_t> stored_shapes_;
};

}  // namespace strided
