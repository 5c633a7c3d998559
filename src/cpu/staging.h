// Decides where a sweep finds each operand: in its own memory, or in scratch through a transfer.
#pragma once

#include <vector>

#include "cpu/grid.h"
#include "cpu/sweep.h"
#include "cpu/transfer.h"

namespace strided::cpu {

class Staging {
 public:
  Staging(const Loop& loop, const Tiling& tiling, const Grid& grid, bool streams,
          ScratchLayout& scratch);

  // These add any transfers that they need to `transfers`.
  Place element_load(int load, std::vector<Transfer>& transfers);
  std::vector<Place> element_stores(std::vector<Transfer>& transfers);
  // An operand with one item for each row, as one line in scratch.
  Place row_operand(int operand, std::vector<Transfer>& transfers);

  // Scratch for a value with an item for each element of a tile, or for each row.
  Place element_buffer(int item_bytes);
  Place row_buffer(int item_bytes);
  // A row buffer, as a sweep over the elements sees it.
  [[nodiscard]] Place spread(const Place& row_buffer) const;
  [[nodiscard]] int64_t row_buffer_items() const { return row_buffer_items_; }
  // For each operand, whether it is a store that bypasses the cache.
  [[nodiscard]] const std::vector<bool>& streamed() const { return streamed_; }

 private:
  // How a tile lies in scratch. Column axes have no stride here: they are dense in every shape.
  struct Layout {
    int item_bytes;
    bool has_columns;
    Dims strides;
    MoveAxis pieces;  // operands that are copied together: `from` in scratch, `to` in memory
    int64_t bytes = 0;
  };

  [[nodiscard]] Layout layout_like(const Operand& operand, MoveAxis pieces, bool is_load) const;
  [[nodiscard]] Dims strides_in(const Layout& layout, const Dims& box) const;
  [[nodiscard]] Place place_at(Address address, int item_bytes, Columns columns,
                               const Dims& strides) const;
  [[nodiscard]] int64_t run_bytes(const Operand& store, MoveAxis pieces) const;
  template <typename AxesOf>
  Transfer transfer(Address from, Address to, const Operand& operand, AxesOf axes_of) const;
  Transfer load_transfer(int load, const Layout& layout, Address staged) const;
  void add_store_transfers(int operand, const Layout& layout, Address staged,
                           std::vector<Transfer>& transfers);

  const Loop& loop_;
  const Tiling& tiling_;
  const Grid& grid_;
  bool streams_;  // where runs are long enough
  ScratchLayout& scratch_;
  std::vector<bool> streamed_;
  Dims row_strides_;  // of a row buffer, in items
  int64_t row_buffer_items_ = 1;
};

}  // namespace strided::cpu
