// Decides where a block program finds each operand: in its own memory, or in scratch through a
// transfer.
#pragma once

#include <vector>

#include "cpu/plan/block_program.h"
#include "cpu/plan/grid.h"

namespace strided::cpu {

class OperandPlacement {
 public:
  OperandPlacement(const Loop& loop, const CpuTiling& tiling, const Grid& grid, bool streams,
                   ScratchLayout& scratch);

  // These add any transfers that they need to `transfers`.
  Location element_load(int load, std::vector<Transfer>& transfers);
  std::vector<Location> element_stores(std::vector<Transfer>& transfers);
  // An operand with one item for each row, as one line in scratch.
  Location row_operand(int operand, std::vector<Transfer>& transfers);

  // Scratch for a value with an item for each element of a tile, or for each row.
  Location element_buffer(int item_bytes);
  Location row_buffer(int item_bytes);
  // A row buffer, as a block program over the elements sees it.
  [[nodiscard]] Location spread(const Location& row_buffer) const;
  [[nodiscard]] int64_t row_buffer_items() const { return row_buffer_items_; }
  // For each operand, whether it is a store that bypasses the cache.
  [[nodiscard]] const std::vector<bool>& streamed() const { return streamed_; }

 private:
  // How a tile lies in scratch. Column axes have no stride here: they are dense in every shape.
  struct ScratchTile {
    int item_bytes;
    bool has_columns;
    Dims strides;
    MoveAxis pieces;  // operands that are copied together: `from` in scratch, `to` in memory
    int64_t bytes = 0;
  };

  [[nodiscard]] ScratchTile layout_like(const Operand& operand, MoveAxis pieces,
                                        bool is_load) const;
  [[nodiscard]] Dims strides_in(const ScratchTile& layout, const Dims& box) const;
  [[nodiscard]] Location place_at(Address address, int item_bytes, Columns columns,
                                  const Dims& strides) const;
  [[nodiscard]] int64_t run_bytes(const Operand& store, MoveAxis pieces) const;
  template <typename AxesOf>
  Transfer transfer(Address from, Address to, const Operand& operand, AxesOf axes_of) const;
  Transfer load_transfer(int load, const ScratchTile& layout, Address staged) const;
  void add_store_transfers(int operand, const ScratchTile& layout, Address staged,
                           std::vector<Transfer>& transfers);

  const Loop& loop_;
  const CpuTiling& tiling_;
  const Grid& grid_;
  bool streams_;  // where runs are long enough
  ScratchLayout& scratch_;
  std::vector<bool> streamed_;
  Dims row_strides_;  // of a row buffer, in items
  int64_t row_buffer_items_ = 1;
};

}  // namespace strided::cpu
