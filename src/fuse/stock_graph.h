// A model of what stock MLX launches and moves for a graph, with each region spelt out again.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <unordered_map>
#include <utility>
#include <vector>

#include "fuse/walk.h"
#include "ir/space.h"

namespace strided {

struct Work {
  int64_t launches = 0;
  int64_t bytes = 0;  // read and written
};

// What it cannot know, such as whether an update is made in place, it settles in MLX's favour.
class StockGraph {
 public:
  // `strides_of` is asked about the arrays that no added node makes.
  explicit StockGraph(std::function<Dims(const mx::array&)> strides_of)
      : strides_of_(std::move(strides_of)) {}

  // Nodes come in running order. A batch stands for its Picks too.
  void add(const mx::array& node);

  // For each added node, its share of what `mx.compile` would run to make the roots. A kernel
  // counts towards the node that has its last op.
  std::vector<Work> compiled_work(ArrayRefs roots);

 private:
  static constexpr int kNone = -1;

  struct Value {
    std::vector<int32_t> shape;
    Dims strides;
    int64_t item_bytes = 0;
    int maker = kNone;
    int uses = 0;
    int first_user = kNone;
    int level = 0;  // steps on the longest way to it
    bool is_root = false;

    [[nodiscard]] int64_t bytes() const;  // a broadcast item counts once
  };

  struct Step {
    std::vector<int> operands;
    int result = kNone;  // the first
    int stream = 0;
    int depth = 0;  // its ops in a row, or 0 if `mx.compile` does not fuse it
    Work alone;
    int node = 0;
    bool is_fused = false;
  };

  // The steps of one kernel, while they are found.
  struct Chain {
    const Step* last;
    std::map<int, int> reads;  // of each value that no step of the chain makes
    std::vector<int> writes;
  };

  int value_of(const mx::array& array);
  int add_value(Words shape, int64_t item_bytes, int maker);
  void add_step(Step step);
  int add_op(const Node& op, int stream);
  void add_opaque(const mx::array& node, std::vector<int> operands);
  std::vector<int> add_region(const Region& region, const std::vector<int>& inputs, int stream);
  [[nodiscard]] Work work_of(const Node& op, const Value& result) const;
  void extend(Chain& chain, Step& step, int depth);
  [[nodiscard]] bool may_need(const Chain& chain, const Value& value) const;
  bool merge(const Chain& chain, Chain& later) const;
  std::vector<Chain> find_chains();

  std::function<Dims(const mx::array&)> strides_of_;
  std::vector<Value> values_;
  std::vector<Step> steps_;
  IdMap numbers_;
  std::unordered_map<std::uintptr_t, std::vector<int>> batches_;
  std::map<RegionCode, int> made_;  // `mx.compile` merges duplicates
  int nodes_ = 0;
};

}  // namespace strided
