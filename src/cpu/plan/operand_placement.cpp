#include "cpu/plan/operand_placement.h"

#include <algorithm>
#include <cstdlib>
#include <numeric>

#include "loop/simplify.h"

namespace strided::cpu {
namespace {

// Below this, planning a shuffle takes longer than copying item by item (EPYC).
constexpr int64_t kMinShuffledItems = 4096;

constexpr int kPiecesAxis = -1;

std::vector<MoveAxis> move_axes(const Dims& box, const Dims& from, const Dims& to,
                                MoveAxis pieces = {}) {
  std::vector<MoveAxis> axes;
  axes.reserve(box.size() + 1);
  for (size_t axis = 0; axis < box.size(); ++axis) {
    if (to[axis] != 0) axes.push_back({box[axis], {from[axis], to[axis]}});
  }
  axes.push_back(pieces);
  return axes;
}

// The axes that a tile of `operand` extends along, and its pieces, from the smallest stride up.
std::vector<int> memory_order(const Operand& operand, MoveAxis pieces) {
  std::vector<int> axes = axes_by_stride(operand);
  if (pieces.extent == 1) return axes;
  const auto is_outside = [&](int axis) {
    return std::abs(operand.strides_bytes[axis]) > pieces.stride.to;
  };
  axes.insert(std::ranges::find_if(axes, is_outside), kPiecesAxis);
  return axes;
}

// Loads, or stores, that differ only in their offsets, which are evenly spaced.
struct Pieces {
  std::vector<int> operands;  // the lowest first
  MoveAxis axis;              // its `to` stride is that in memory
};

Pieces pieces_with(const Loop& loop, int operand) {
  const Operand& given = loop.operand(operand);
  const auto loads = static_cast<int>(loop.loads.size());
  std::vector<int> group;
  for (int i = operand < loads ? 0 : loads; i < (operand < loads ? loads : loop.operand_count());
       ++i) {
    const Operand& other = loop.operand(i);
    if (other.buffer == given.buffer && item_bytes(other.type) == item_bytes(given.type) &&
        other.strides_bytes == given.strides_bytes) {
      group.push_back(i);
    }
  }
  if (group.size() == 1 || given.buffer == kNoBuffer) return {{operand}};
  const auto offset = [&](int i) { return loop.operand(i).offset_bytes; };
  std::ranges::sort(group, {}, offset);
  const int64_t spacing = offset(group[1]) - offset(group[0]);
  for (size_t i = 1; i < group.size(); ++i) {
    if (offset(group[i]) - offset(group[i - 1]) != spacing || spacing == 0) return {{operand}};
  }
  const MoveAxis axis{std::ssize(group), {0, spacing}};
  return {std::move(group), axis};
}

// Whether the pieces share lines but no items, as the parts of a complex number do.
bool are_interleaved(const Loop& loop, const Pieces& pieces) {
  const int64_t spacing = pieces.axis.stride.to;
  const Dims& strides = loop.operand(pieces.operands[0]).strides_bytes;
  for (int axis = 0; axis < loop.rank(); ++axis) {
    const int64_t stride = std::abs(strides[axis]);
    if (stride < spacing * pieces.axis.extent && stride * loop.extents[axis] > spacing)
      return false;
  }
  return spacing < kLineBytes;
}

}  // namespace

OperandPlacement::OperandPlacement(const Loop& loop, const CpuTiling& tiling, const Grid& grid,
                                   bool streams, ScratchLayout& scratch)
    : loop_(loop),
      tiling_(tiling),
      grid_(grid),
      streams_(streams),
      scratch_(scratch),
      streamed_(loop.operand_count()) {
  if (tiling.kind != KernelKind::Reduce) return;
  row_strides_.resize(loop.rank());
  if (!tiling.folds_columns) row_buffer_items_ = round_up(grid.shapes()[0].width, kChunkItems);
  const auto add = [&](int axis) {
    if (axis < 0 || axis >= loop.kept_rank) return;
    row_strides_[axis] = row_buffer_items_;
    row_buffer_items_ *= tiling.tile[axis];
  };
  add(tiling.line_axis);
  std::ranges::for_each(tiling.planes, add);
  row_buffer_items_ = round_up(row_buffer_items_, kChunkItems);
}

OperandPlacement::ScratchTile OperandPlacement::layout_like(const Operand& operand, MoveAxis pieces,
                                                            bool is_load) const {
  const int item = item_bytes(operand.type);
  ScratchTile layout{item, !is_load || tiling_.varies_along_columns(operand), Dims(loop_.rank()),
                     pieces};
  layout.bytes = (layout.has_columns ? round_up(grid_.shapes()[0].width, kChunkItems) : 1) * item;
  const std::vector<int> order = memory_order(operand, pieces);
  const auto is_column = [&](int axis) { return std::ranges::count(tiling_.columns, axis) != 0; };
  for (const int axis : order) {
    if (axis != kPiecesAxis && (tiling_.tile[axis] == 1 || is_column(axis))) continue;
    if (is_load && layout.bytes > kLineBytes) layout.bytes = round_up(layout.bytes, kLineBytes);
    // A load is scattered over many lines at once. An odd pitch spreads them over all cache sets.
    if (is_load && layout.bytes % (4 * kLineBytes) == 0) layout.bytes += kLineBytes;
    (axis == kPiecesAxis ? layout.pieces.stride.from : layout.strides[axis]) = layout.bytes;
    layout.bytes *= axis == kPiecesAxis ? pieces.extent : tiling_.tile[axis];
  }
  return layout;
}

Dims OperandPlacement::strides_in(const ScratchTile& layout, const Dims& box) const {
  Dims strides = layout.strides;
  if (!layout.has_columns) return strides;
  int64_t bytes = layout.item_bytes;
  for (const int axis : tiling_.columns) {
    strides[axis] = bytes;
    bytes *= box[axis];
  }
  return strides;
}

Location OperandPlacement::place_at(Address address, int item_bytes, Columns columns,
                                    const Dims& strides) const {
  Location place{address, item_bytes, columns,
                 tiling_.line_axis < 0 ? 0 : strides[tiling_.line_axis]};
  place.plane_bytes.reserve(tiling_.planes.size());
  for (const int axis : tiling_.planes) place.plane_bytes.push_back(strides[axis]);
  return place;
}

// The longest run of memory in one tile of a store.
int64_t OperandPlacement::run_bytes(const Operand& store, MoveAxis pieces) const {
  int64_t run = item_bytes(store.type);
  for (const int axis : memory_order(store, pieces)) {
    if ((axis == kPiecesAxis ? pieces.stride.to : store.strides_bytes[axis]) != run) break;
    run *= axis == kPiecesAxis ? pieces.extent : tiling_.tile[axis];
  }
  return run;
}

template <typename AxesOf>
Transfer OperandPlacement::transfer(Address from, Address to, const Operand& operand,
                                    AxesOf axes_of) const {
  const MoveOptions options{item_bytes(operand.type), from.base != kScratchBase,
                            loop_.kept_size() * loop_.reduced_size() >= kMinShuffledItems
                                ? microkernels().moves.shuffle_bytes()
                                : 0,
                            microkernels().moves.can_mask};
  Transfer result{from, to};
  result.moves.reserve(grid_.boxes().size());
  for (const Dims& box : grid_.boxes()) {
    result.moves.push_back(operand.buffer == kNoBuffer ? plan_count(axes_of(box))
                                                       : plan_copy(axes_of(box), options));
  }
  return result;
}

Transfer OperandPlacement::load_transfer(int load, const ScratchTile& layout,
                                         Address staged) const {
  const Operand& operand = loop_.loads[load];
  return transfer({kFirstOperandBase + load}, staged, operand, [&](const Dims& box) {
    const auto [in_scratch, in_memory] = layout.pieces.stride;
    return move_axes(box, operand.strides_bytes, strides_in(layout, box),
                     {layout.pieces.extent, {in_memory, in_scratch}});
  });
}

void OperandPlacement::add_store_transfers(int operand, const ScratchTile& layout, Address staged,
                                           std::vector<Transfer>& transfers) {
  const Operand& store = loop_.operand(operand);
  const Address memory{kFirstOperandBase + operand};
  Transfer direct = transfer(staged, memory, store, [&](const Dims& box) {
    return move_axes(box, strides_in(layout, box), store.strides_bytes, layout.pieces);
  });
  const Move& move = direct.moves[0][0];
  direct.streams = streams_ && run_bytes(store, layout.pieces) >= kMinStreamedRunBytes;
  streamed_[operand] = direct.streams;
  const bool is_aligned =
      direct.streams && move.shuffles_whole_lines() && starts_lines(loop_, tiling_.tile, store);
  if (!direct.streams || is_aligned ||
      (move.method == MoveMethod::Units && move.unit_bytes >= kMinStreamedRunBytes)) {
    transfers.push_back(std::move(direct));
    return;
  }
  // Only runs can stream, so the tile is first put in the store's own order.
  Dims ordered(loop_.rank());
  int64_t piece_bytes = 0;
  int64_t bytes = layout.item_bytes;
  for (const int axis : memory_order(store, layout.pieces)) {
    (axis == kPiecesAxis ? piece_bytes : ordered[axis]) = bytes;
    bytes *= axis == kPiecesAxis ? layout.pieces.extent : tiling_.tile[axis];
  }
  const Address between{kScratchBase, scratch_.reserve(bytes)};
  const auto [pieces, piece_stride] = layout.pieces;
  transfers.push_back(transfer(
      staged, between, store, [&, pieces = pieces, from = piece_stride.from](const Dims& box) {
        return move_axes(box, strides_in(layout, box), ordered, {pieces, {from, piece_bytes}});
      }));
  transfers.push_back(
      transfer(between, memory, store, [&, pieces = pieces, to = piece_stride.to](const Dims& box) {
        return move_axes(box, ordered, store.strides_bytes, {pieces, {piece_bytes, to}});
      }));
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
    place.readable_end =
        is_stored ? span_of(operand, loop_.extents).begin : span_of(operand, loop_.extents).end;
    return place;
  }
  // Loads that share lines are copied together, so that those are read once.
  Pieces pieces = pieces_with(loop_, load);
  if (!are_interleaved(loop_, pieces)) pieces = {{load}};
  const Address memory{kFirstOperandBase + pieces.operands[0]};
  const ScratchTile layout = layout_like(operand, pieces.axis, true);
  auto made = std::ranges::find(transfers, memory.base,
                                [](const Transfer& each) { return each.from.base; });
  if (made == transfers.end()) {
    made = transfers.insert(made, load_transfer(pieces.operands[0], layout,
                                                {kScratchBase, scratch_.reserve(layout.bytes)}));
  }
  const int64_t piece = std::ranges::find(pieces.operands, load) - pieces.operands.begin();
  return place_at({kScratchBase, made->to.offset + piece * layout.pieces.stride.from}, item,
                  columns, layout.strides);
}

std::vector<Location> OperandPlacement::element_stores(std::vector<Transfer>& transfers) {
  std::vector<Location> places(loop_.stores.size());
  const int64_t width = grid_.shapes()[0].width;
  for (int i = 0; i < std::ssize(places); ++i) {
    const Operand& store = loop_.stores[i];
    const int operand = static_cast<int>(loop_.loads.size()) + i;
    const int item = item_bytes(store.type);
    const auto [group, pieces] = pieces_with(loop_, operand);
    if (tiling_.has_dense_lines(store, loop_.extents)) {
      Location place =
          place_at({kFirstOperandBase + operand}, item, Columns::Dense, store.strides_bytes);
      // A block is written line by line, so only its lines can join into longer runs.
      const int64_t run =
          width * item * (place.line_bytes == width * item ? grid_.shapes()[0].lines : 1);
      // The pieces of a group are staged together or not at all, so they all answer alike.
      const bool is_aligned = streams_ && width % kChunkItems == 0 &&
                              pieces.stride.to % kLineBytes == 0 &&
                              has_whole_lines(loop_, tiling_.tile, store);
      place.streams = streams_ && run >= (is_aligned ? kMinAlignedRunBytes : kMinStreamedRunBytes);
      if (place.streams || !streams_ || run_bytes(store, pieces) < kMinStreamedRunBytes) {
        streamed_[operand] = place.streams;
        places[i] = std::move(place);
        continue;
      }
    }
    if (group[0] != operand) continue;
    const ScratchTile layout = layout_like(store, pieces, false);
    const Address staged{kScratchBase, scratch_.reserve(layout.bytes)};
    add_store_transfers(operand, layout, staged, transfers);
    for (int piece = 0; piece < pieces.extent; ++piece) {
      const Address address{kScratchBase, staged.offset + piece * layout.pieces.stride.from};
      streamed_[group[piece]] = streamed_[operand];
      places[group[piece] - loop_.loads.size()] =
          place_at(address, item, Columns::Dense, layout.strides);
    }
  }
  return places;
}

Location OperandPlacement::row_operand(int operand, std::vector<Transfer>& transfers) {
  const Location place = row_buffer(item_bytes(loop_.operand(operand).type));
  ScratchTile layout{place.item_bytes, !tiling_.folds_columns, row_strides_};
  for (int64_t& stride : layout.strides) stride *= place.item_bytes;
  if (operand < std::ssize(loop_.loads)) {
    transfers.push_back(load_transfer(operand, layout, place.address));
  } else {
    add_store_transfers(operand, layout, place.address, transfers);
  }
  return place;
}

Location OperandPlacement::element_buffer(int item_bytes) {
  Dims strides(loop_.rank());
  int64_t bytes = round_up(grid_.shapes()[0].width, kChunkItems) * item_bytes;
  const auto add = [&](int axis) {
    strides[axis] = bytes;
    bytes *= tiling_.tile[axis];
  };
  if (tiling_.line_axis >= 0) add(tiling_.line_axis);
  std::ranges::for_each(tiling_.planes, add);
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
