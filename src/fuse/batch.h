// Nodes that stand for many small, independent regions. A Batch runs them all, and keeps their
// results with its own empty one. A Pick hands a few of them to the graph. As siblings of one node,
// the results would take quadratic time to build, and no input could be donated.
#pragma once

#include <memory>
#include <vector>

#include "fuse/primitive.h"

namespace strided {

class Batch final : public mx::Primitive {
 public:
  struct Result {
    mx::Shape shape;
    mx::Dtype dtype;
  };
  struct Member {
    std::shared_ptr<const Strided> primitive;
    std::vector<int> inputs;  // their places among the batch's
    std::vector<Result> results;
  };

  Batch(const mx::Stream& stream, std::vector<Member> members)
      : Primitive(stream), members_(std::move(members)) {}

  // What replaces each output of each node, in order. The nodes are Strided ones on one stream.
  static Arrays replace(const Arrays& nodes);

  static const Batch* of(const mx::array& array) { return own_primitive<Batch>(array.primitive()); }

  [[nodiscard]] const std::vector<Member>& members() const { return members_; }

  [[nodiscard]] const char* name() const override { return "Batch"; }
  std::vector<mx::Shape> output_shapes(const Arrays& /*inputs*/) override { return {{0}}; }

  void eval_cpu(const Arrays& inputs, Arrays& outputs) override { eval_gpu(inputs, outputs); }
  void eval_gpu(const Arrays& inputs, Arrays& outputs) override;

 private:
  std::vector<Member> members_;
};

class Pick final : public mx::Primitive {
 public:
  Pick(const mx::Stream& stream, size_t first, std::vector<mx::Shape> shapes)
      : Primitive(stream), first_(first), shapes_(std::move(shapes)) {}

  static const Pick* of(const mx::array& array) { return own_primitive<Pick>(array.primitive()); }

  // The number of its first output among all the results of the batch.
  [[nodiscard]] size_t first() const { return first_; }

  [[nodiscard]] const char* name() const override { return "Pick"; }
  std::vector<mx::Shape> output_shapes(const Arrays& /*inputs*/) override { return shapes_; }

  void eval_cpu(const Arrays& inputs, Arrays& outputs) override { eval_gpu(inputs, outputs); }
  void eval_gpu(const Arrays& inputs, Arrays& outputs) override;

 private:
  size_t first_;
  std::vector<mx::Shape> shapes_;
};

}  // namespace strided
