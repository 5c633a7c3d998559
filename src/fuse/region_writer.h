// Copies nodes of a walked graph out as a region's code, and puts a Strided node in their place.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "fuse/primitive.h"
#include "fuse/walk.h"

namespace strided {

// One writer serves many regions, so that its memory is reused.
class RegionWriter {
 public:
  struct Input {
    const mx::array* slot;
    int vertex;
    int node;
  };

  // `members` lists users before their inputs, and so the root first. It must outlive `replace`.
  const RegionCode& write(Walk& walk, std::span<const int> members, bool row_major);

  // The vertex that a node of the code came from.
  [[nodiscard]] int owner(int node) const { return owners_[node]; }
  [[nodiscard]] const std::vector<Input>& inputs() const { return inputs_; }

  // Rewrites the root in place. The other members are freed.
  void replace(std::shared_ptr<const Executable> executable, std::vector<Boundary> boundaries);

 private:
  static constexpr int kUnwritten = -1;

  int write_node(const Node& node, int owner);
  int write_input(const mx::array& slot, int vertex);
  // Each of these reads the member's operands from `args_`, and returns its last node.
  Node write_stock(int member);
  Node write_lowered(int member);
  Node write_constant_index(int member, const std::vector<int32_t>& starts);
  Node write_update_at_any_start(int member);
  Node write_compiled(int member);

  [[nodiscard]] int last_node() const { return static_cast<int>(owners_.size()) - 1; }

  Walk* walk_ = nullptr;
  std::span<const int> members_;
  RegionCode code_;
  std::vector<int> owners_;
  std::vector<Input> inputs_;
  std::optional<mx::array> starts_;  // an input that the graph does not have
  std::vector<int> node_of_vertex_;  // kUnwritten between calls
  std::vector<int32_t> args_;
  std::vector<int32_t> inner_args_;
  std::vector<int32_t> params_;

  struct TapeValue {
    std::uintptr_t id;
    int node;
    mx::Shape shape;
  };
  std::vector<TapeValue> tape_values_;
};

bool ends_row_major(const Node& root);

}  // namespace strided
