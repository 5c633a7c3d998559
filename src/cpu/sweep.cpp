#include "cpu/sweep.h"

#include <algorithm>

namespace strided::cpu {
namespace {

// The start of a block, within its plane.
struct Corner {
  int64_t line = 0;
  int64_t column = 0;
};

class SweepRun {
 public:
  SweepRun(const Sweep& sweep, const TileShape& shape, Workspace& workspace)
      : sweep_(sweep), shape_(shape), workspace_(workspace) {
    views_[0] = {workspace.scratch(0), 0, 0};
    for (const Sweep::Register& reg : sweep.registers) {
      views_[reg.view] = {workspace.scratch(reg.offset), reg.chunk_bytes, reg.line_bytes};
    }
    for (size_t i = 0; i < sweep.bindings.size(); ++i) {
      cursors_[i].next_plane = workspace.at(sweep.bindings[i].place.address);
    }
    std::fill_n(coordinates_.begin(), shape.planes.size(), 0);
  }

  void run() {
    for (bool more = true; more;) {
      more = enter_plane();
      for (Corner corner; corner.line < shape_.lines;) {
        Corner next{corner.line, corner.column + sweep_.block.width};
        if (next.column >= shape_.width) next = {corner.line + sweep_.block.lines, 0};
        run_block(corner, next);
        corner = next;
      }
    }
  }

 private:
  struct Cursor {
    std::byte* plane;
    std::byte* next_plane;
  };

  // Moves to the next plane, and finds the one after it. Returns whether that is in this tile.
  bool enter_plane() {
    size_t axis = 0;
    while (axis < shape_.planes.size() && ++coordinates_[axis] == shape_.planes[axis]) {
      coordinates_[axis++] = 0;
    }
    const bool more = axis < shape_.planes.size();
    for (size_t i = 0; i < sweep_.bindings.size(); ++i) {
      const Place& place = sweep_.bindings[i].place;
      Cursor& cursor = cursors_[i];
      cursor.plane = cursor.next_plane;
      if (!more) {
        cursor.next_plane = workspace_.at(place.address, *workspace_.next_tile);
      } else if (!place.plane_bytes.empty()) {
        int64_t distance = place.plane_bytes[axis];
        for (size_t inner = 0; inner < axis; ++inner) {
          distance -= place.plane_bytes[inner] * (shape_.planes[inner] - 1);
        }
        cursor.next_plane += distance;
      }
    }
    return more;
  }

  static View view_at(const Place& place, std::byte* plane, Corner corner) {
    const int64_t column_bytes = place.columns == Columns::Dense ? place.item_bytes : 0;
    return {plane + corner.line * place.line_bytes + corner.column * column_bytes,
            kChunkItems * column_bytes, place.line_bytes};
  }

  [[nodiscard]] View view_ahead(const Place& place, const Cursor& cursor, Corner corner,
                                Corner next) const {
    if (sweep_.prefetches_next_tile) {
      const int base = place.address.base;
      return view_at(
          place,
          cursor.plane + (workspace_.next_tile->offsets[base] - workspace_.tile->offsets[base]),
          corner);
    }
    return next.line < shape_.lines ? view_at(place, cursor.plane, next)
                                    : view_at(place, cursor.next_plane, {});
  }

  [[nodiscard]] bool can_read_chunks(const Place& place, const View& view, int64_t lines,
                                     int64_t width) const {
    const int64_t end = view.data - workspace_.origins[place.address.base] +
                        std::max<int64_t>(0, (lines - 1) * view.line_bytes) +
                        round_up(width, kChunkItems) * place.item_bytes;
    return end <= place.readable_end;
  }

  void run_block(Corner corner, Corner next) {
    const int64_t lines = std::min(sweep_.block.lines, shape_.lines - corner.line);
    const int64_t width = std::min(sweep_.block.width, shape_.width - corner.column);
    const bool ragged = width % kChunkItems != 0;
    const auto copy_lines = workspace_.leaves->copy_lines;
    const size_t count = sweep_.bindings.size();

    for (size_t i = 0; i < count; ++i) {
      const Sweep::Binding& binding = sweep_.bindings[i];
      const Place& place = binding.place;
      const View view = views_[binding.view] = view_at(place, cursors_[i].plane, corner);
      if (binding.ahead != 0) views_[binding.ahead] = view_ahead(place, cursors_[i], corner, next);
      if (!ragged || binding.stand_in == 0) continue;
      if (!binding.is_written) {
        if (can_read_chunks(place, view, lines, width)) continue;
        copy_lines(views_[binding.stand_in], view, lines, width * place.item_bytes, nullptr);
      }
      views_[binding.view] = views_[binding.stand_in];
    }

    for (const Sweep::Instruction& instruction : sweep_.code) {
      instruction.leaf(views_.data(), instruction.args, instruction.each_line ? lines : 1,
                       instruction.each_column ? width : 1);
    }

    for (size_t i = 0; i < count; ++i) {
      const Sweep::Binding& binding = sweep_.bindings[i];
      const uint16_t source = binding.drains != 0 ? binding.drains : ragged ? binding.stand_in : 0;
      if (!binding.is_written || source == 0) continue;
      const Place& place = binding.place;
      copy_lines(view_at(place, cursors_[i].plane, corner), views_[source], lines,
                 width * place.item_bytes, place.streams ? &workspace_.partial_lines : nullptr);
    }
  }

  const Sweep& sweep_;
  const TileShape& shape_;
  Workspace& workspace_;
  std::array<int64_t, kMaxTileAxes> coordinates_;
  std::array<Cursor, Sweep::kMaxViews> cursors_;  // for each binding
  std::array<View, Sweep::kMaxViews> views_;
};

}  // namespace

void run_sweep(const Sweep& sweep, const TileShape& shape, Workspace& workspace) {
  if (!sweep.bindings.empty()) SweepRun(sweep, shape, workspace).run();
}

}  // namespace strided::cpu
