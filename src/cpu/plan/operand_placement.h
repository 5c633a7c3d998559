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
  // One for each of the loop's stores; only those that are listed are placed.
  std::vector<Location> element_stores(const std::vector<int>& stores,
                                       std::vector<Transfer>& transfers);
  // An operand with one item for each row, as one line in scratch.
  Location row_operand(int operand, std::vector<Transfer>& transfers);

  // Where the items of an operand with jumps would be without them.
  [[nodiscard]] Location indexed(int operand) const;

  // Scratch for a value with an item for each element of a tile, or for each row.
  Location element_buffer(int item_bytes);
  Location row_buffer(int item_bytes);
  // A row buffer, as a block program over the elements sees it.
  [[nodiscard]] Location spread(const Location& row_buffer) const;
  [[nodiscard]] int64_t row_buffer_items() const { return row_buffer_items_; }
  // For each operand, whether it is a store that bypasses the cache.
  [[nodiscard]] const std::vector<bool>& streamed() const { return streamed_; }

 private:
  // Operands that are copied together, as one with a last axis that goes from piece to piece.
  struct Pieces;

  // How a tile of some pieces lies in memory, or in scratch.
  struct TileLayout {
    Address address;
    Dims strides;
    bool has_columns = false;  // their axes then have no stride here: they are dense in every shape
    int64_t bytes = 0;         // of scratch
  };

  [[nodiscard]] Pieces alone(int operand) const;
  [[nodiscard]] Pieces pieces_with(int operand) const;
  [[nodiscard]] TileLayout layout_like(const Pieces& pieces, bool is_load) const;
  [[nodiscard]] Location place_at(Address address, int item_bytes, Columns columns,
                                  const Dims& strides) const;
  [[nodiscard]] Transfer transfer(const Pieces& pieces, TileLayout from, TileLayout to) const;
  void add_store_transfers(const Pieces& pieces, const TileLayout& staged,
                           std::vector<Transfer>& transfers);

  const Loop& loop_;
  const CpuTiling& tiling_;
  const Grid& grid_;
  bool streams_;  // where runs are long enough
  ScratchLayout& scratch_;
  std::vector<bool> streamed_;
  std::vector<int> outer_axes_;  // of a reduction: the line axis, then the planes
  Dims row_strides_;             // of a row buffer, in items
  int64_t row_buffer_items_ = 1;
};

}  // namespace strided::cpu
