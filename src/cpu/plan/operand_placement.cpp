#include "cpu/plan/operand_placement.h"

#include <algorithm>
#include <cstdlib>

#include "loop/simplify.h"

namespace strided::cpu {
namespace {

// Below this, planning a shuffle takes longer than copying item by item (EPYC).
constexpr int64_t kMinShuffledItems = 4096;

// Gives `axes` dense strides, innermost first, from `stride` up. Returns the next stride.
int64_t nest(Dims& strides, const Dims& box, const std::vector<int>& axes, int64_t stride) {
  for (const int axis : axes) {
    strides[axis] = stride;
    stride *= box[axis];
  }
  return stride;
}

Dims appended(Dims dims, int64_t last) {
  dims.push_back(last);
  return dims;
}

}  // namespace

struct OperandPlacement::Pieces {
  std::vector<int> operands;  // the lowest first
  Operand whole;
  Dims tile;

  [[nodiscard]] TileLayout in_memory() const {
    return {{kFirstOperandBase + operands[0]}, whole.strides_bytes};
  }

  // The longest run of memory in one tile.
  [[nodiscard]] int64_t run_bytes() const {
    int64_t run = item_bytes(whole.type);
    for (const int axis : axes_by_stride(whole)) {
      if (whole.strides_bytes[axis] != run) break;
      run *= tile[axis];
    }
    return run;
  }

  // Whether they share lines but no items, as the parts of a complex number do.
  [[nodiscard]] bool are_interleaved(const Dims& extents) const {
    const int64_t spacing = whole.strides_bytes.back();
    for (size_t axis = 0; axis < extents.size(); ++axis) {
      const int64_t stride = std::abs(whole.strides_bytes[axis]);
      if (stride < spacing * tile.back() && stride * extents[axis] > spacing) return false;
    }
    return spacing < kLineBytes;
  }
};

OperandPlacement::OperandPlacement(const Loop& loop, const CpuTiling& tiling, const Grid& grid,
                                   bool streams, ScratchLayout& scratch)
    : loop_(loop),
      tiling_(tiling),
      grid_(grid),
      streams_(streams),
      scratch_(scratch),
      streamed_(loop.operand_count()) {
  if (tiling.kind != KernelKind::Reduce) return;
  outer_axes_ = tiling.planes;
  if (tiling.line_axis >= 0) outer_axes_.insert(outer_axes_.begin(), tiling.line_axis);
  std::vector<int> kept = outer_axes_;
  std::erase_if(kept, [&](int axis) { return axis >= loop.kept_rank; });
  row_strides_.resize(loop.rank());
  const int64_t line = tiling.folds_columns ? 1 : round_up(grid.shapes()[0].width, kChunkItems);
  row_buffer_items_ = round_up(nest(row_strides_, tiling.tile, kept, line), kChunkItems);
}

OperandPlacement::Pieces OperandPlacement::alone(int operand) const {
  Pieces pieces{{operand}, loop_.operand(operand), appended(tiling_.tile, 1)};
  pieces.whole.strides_bytes.push_back(0);
  return pieces;
}

// The loads, or stores, that differ from it only in their offsets, if those are evenly spaced.
OperandPlacement::Pieces OperandPlacement::pieces_with(int operand) const {
  const Operand& given = loop_.operand(operand);
  const auto is_load = [&](int i) { return i < std::ssize(loop_.loads); };
  std::vector<int> group;
  for (int i = 0; i < loop_.operand_count(); ++i) {
    const Operand& other = loop_.operand(i);
    if (is_load(i) == is_load(operand) && other.buffer == given.buffer && !other.jumps &&
        item_bytes(other.type) == item_bytes(given.type) &&
        other.strides_bytes == given.strides_bytes) {
      group.push_back(i);
    }
  }
  if (group.size() == 1 || given.buffer == kNoBuffer) return alone(operand);
  const auto offset = [&](int i) { return loop_.operand(i).offset_bytes; };
  std::ranges::sort(group, {}, offset);
  const int64_t spacing = offset(group[1]) - offset(group[0]);
  for (size_t i = 1; i < group.size(); ++i) {
    if (offset(group[i]) - offset(group[i - 1]) != spacing || spacing == 0) return alone(operand);
  }
  Pieces pieces{group, loop_.operand(group[0]), appended(tiling_.tile, std::ssize(group))};
  pieces.whole.strides_bytes.push_back(spacing);
  return pieces;
}

// For scratch, with the columns innermost and the other axes in the order of memory.
OperandPlacement::TileLayout OperandPlacement::layout_like(const Pieces& pieces,
                                                           bool is_load) const {
  const bool has_columns = !is_load || tiling_.varies_along_columns(pieces.whole);
  Dims strides(pieces.tile.size());
  int64_t bytes = (has_columns ? round_up(grid_.shapes()[0].width, kChunkItems) : 1) *
                  item_bytes(pieces.whole.type);
  for (const int axis : axes_by_stride(pieces.whole)) {
    if (pieces.tile[axis] == 1 || std::ranges::count(tiling_.columns, axis) != 0) continue;
    if (is_load && bytes > kLineBytes) bytes = round_up(bytes, kLineBytes);
    // A load is scattered over many lines at once. An odd pitch spreads them over all cache sets.
    if (is_load && bytes % (4 * kLineBytes) == 0) bytes += kLineBytes;
    strides[axis] = bytes;
    bytes *= pieces.tile[axis];
  }
  return {{}, std::move(strides), has_columns, bytes};
}

Location OperandPlacement::place_at(Address address, int item_bytes, Columns columns,
                                    const Dims& strides) const {
  Location place{address, item_bytes, columns,
                 tiling_.line_axis < 0 ? 0 : strides[tiling_.line_axis]};
  place.plane_bytes.reserve(tiling_.planes.size());
  for (const int axis : tiling_.planes) place.plane_bytes.push_back(strides[axis]);
  return place;
}

Transfer OperandPlacement::transfer(const Pieces& pieces, TileLayout from, TileLayout to) const {
  const int item = item_bytes(pieces.whole.type);
  const MoveKernels& movers = microkernels().moves;
  const MoveOptions options{item, from.address.base != kScratchBase,
                            loop_.size() >= kMinShuffledItems ? movers.shuffle_bytes() : 0,
                            movers.can_mask};
  Transfer result{from.address, to.address};
  result.moves.reserve(grid_.boxes().size());
  for (const Dims& box : grid_.boxes()) {
    if (from.has_columns) nest(from.strides, box, tiling_.columns, item);
    if (to.has_columns) nest(to.strides, box, tiling_.columns, item);
    std::vector<MoveAxis> axes;
    axes.reserve(pieces.tile.size());
    for (size_t axis = 0; axis < pieces.tile.size(); ++axis) {
      const int64_t extent = axis < box.size() ? box[axis] : pieces.tile[axis];
      if (to.strides[axis] != 0) axes.push_back({extent, {from.strides[axis], to.strides[axis]}});
    }
    result.moves.push_back(pieces.whole.buffer == kNoBuffer ? plan_count(std::move(axes))
                                                            : plan_copy(std::move(axes), options));
  }
  return result;
}

void OperandPlacement::add_store_transfers(const Pieces& pieces, const TileLayout& staged,
                                           std::vector<Transfer>& transfers) {
  Transfer direct = transfer(pieces, staged, pieces.in_memory());
  const Move& move = direct.moves[0][0];
  direct.streams = streams_ && pieces.run_bytes() >= kMinStreamedRunBytes;
  for (const int operand : pieces.operands) streamed_[operand] = direct.streams;
  const bool is_aligned = direct.streams && move.shuffles_whole_lines() &&
                          starts_lines(loop_, tiling_.tile, pieces.whole);
  if (!direct.streams || is_aligned ||
      (move.method == MoveMethod::Units && move.unit_bytes >= kMinStreamedRunBytes)) {
    transfers.push_back(std::move(direct));
    return;
  }
  // Only runs can stream, so the tile is first put in the store's own order.
  TileLayout ordered{.strides = Dims(pieces.tile.size())};
  ordered.address.offset = scratch_.reserve(nest(
      ordered.strides, pieces.tile, axes_by_stride(pieces.whole), item_bytes(pieces.whole.type)));
  transfers.push_back(transfer(pieces, staged, ordered));
  transfers.push_back(transfer(pieces, ordered, pieces.in_memory()));
  transfers.back().streams = true;
}

Location OperandPlacement::element_load(int load, std::vector<Transfer>& transfers) {
  const Operand& operand = loop_.loads[load];
  const int item = item_bytes(operand.type);
  const Columns columns = tiling_.varies_along_columns(operand) ? Columns::Dense : Columns::Item;
  if (operand.buffer != kNoBuffer &&
      (columns == Columns::Item || tiling_.has_dense_lines(operand, loop_.extents))) {
    Location place = place_at({kFirstOperandBase + load}, item, columns, operand.strides_bytes);
    // Reading past a line of a buffer that is also stored would race with another thread.
    const bool is_stored = std::ranges::count(loop_.stores, operand.buffer, &Operand::buffer) != 0;
    const Span span = span_of(operand, loop_.extents);
    place.readable_end = is_stored ? span.begin : span.end;
    return place;
  }
  // Loads that share lines are copied together, so that those are read once.
  Pieces pieces = pieces_with(load);
  if (!pieces.are_interleaved(loop_.extents)) pieces = alone(load);
  TileLayout layout = layout_like(pieces, true);
  auto made = std::ranges::find(transfers, kFirstOperandBase + pieces.operands[0],
                                [](const Transfer& each) { return each.from.base; });
  if (made == transfers.end()) {
    layout.address.offset = scratch_.reserve(layout.bytes);
    made = transfers.insert(made, transfer(pieces, pieces.in_memory(), layout));
  }
  const int64_t piece = std::ranges::find(pieces.operands, load) - pieces.operands.begin();
  return place_at({kScratchBase, made->to.offset + piece * layout.strides.back()}, item, columns,
                  layout.strides);
}

std::vector<Location> OperandPlacement::element_stores(const std::vector<int>& stores,
                                                       std::vector<Transfer>& transfers) {
  std::vector<Location> places(loop_.stores.size());
  const int64_t width = grid_.shapes()[0].width;
  for (const int i : stores) {
    const Operand& store = loop_.stores[i];
    const int operand = static_cast<int>(loop_.loads.size()) + i;
    const int item = item_bytes(store.type);
    if (store.jumps) continue;
    const Pieces pieces = pieces_with(operand);
    if (tiling_.has_dense_lines(store, loop_.extents)) {
      Location place =
          place_at({kFirstOperandBase + operand}, item, Columns::Dense, store.strides_bytes);
      // A block is written line by line, so only its lines can join into longer runs.
      const int64_t run =
          width * item * (place.line_bytes == width * item ? grid_.shapes()[0].lines : 1);
      // The pieces of a group are staged together or not at all, so they all answer alike.
      const bool is_aligned = streams_ && width % kChunkItems == 0 &&
                              pieces.whole.strides_bytes.back() % kLineBytes == 0 &&
                              has_whole_lines(loop_, tiling_.tile, store);
      place.streams = streams_ && run >= (is_aligned ? kMinAlignedRunBytes : kMinStreamedRunBytes);
      if (place.streams || !streams_ || pieces.run_bytes() < kMinStreamedRunBytes) {
        streamed_[operand] = place.streams;
        places[i] = std::move(place);
        continue;
      }
    }
    if (pieces.operands[0] != operand) continue;
    TileLayout layout = layout_like(pieces, false);
    layout.address.offset = scratch_.reserve(layout.bytes);
    add_store_transfers(pieces, layout, transfers);
    Address address = layout.address;
    for (const int piece : pieces.operands) {
      places[piece - loop_.loads.size()] = place_at(address, item, Columns::Dense, layout.strides);
      address.offset += layout.strides.back();
    }
  }
  return places;
}

Location OperandPlacement::row_operand(int operand, std::vector<Transfer>& transfers) {
  const Pieces pieces = alone(operand);
  const Location place = row_buffer(item_bytes(pieces.whole.type));
  TileLayout layout{place.address, appended(row_strides_, 0), !tiling_.folds_columns};
  for (int64_t& stride : layout.strides) stride *= place.item_bytes;
  if (operand < std::ssize(loop_.loads)) {
    transfers.push_back(transfer(pieces, pieces.in_memory(), layout));
  } else {
    add_store_transfers(pieces, layout, transfers);
  }
  return place;
}

Location OperandPlacement::indexed(int operand) const {
  const Operand& own = loop_.operand(operand);
  const int64_t stride = tiling_.columns.empty() ? 0 : own.strides_bytes[tiling_.columns[0]];
  Location place = place_at({kFirstOperandBase + operand}, item_bytes(own.type),
                            stride == 0 ? Columns::Chunk : Columns::Dense, own.strides_bytes);
  place.column_bytes = stride;
  return place;
}

Location OperandPlacement::element_buffer(int item_bytes) {
  Dims strides(loop_.rank());
  const int64_t line_bytes = round_up(grid_.shapes()[0].width, kChunkItems) * item_bytes;
  const int64_t bytes = nest(strides, tiling_.tile, outer_axes_, line_bytes);
  return place_at({kScratchBase, scratch_.reserve(bytes)}, item_bytes, Columns::Dense, strides);
}

Location OperandPlacement::row_buffer(int item_bytes) {
  return {{kScratchBase, scratch_.reserve(row_buffer_items_ * item_bytes)}, item_bytes};
}

Location OperandPlacement::spread(const Location& row_buffer) const {
  Dims strides = row_strides_;
  for (int64_t& stride : strides) stride *= row_buffer.item_bytes;
  return place_at(row_buffer.address, row_buffer.item_bytes,
                  tiling_.folds_columns ? Columns::Item : Columns::Dense, strides);
}

}  // namespace strided::cpu
