#include "cpu/sweep.h"

#include <algorithm>
#include <span>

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
      const Sweep::Binding& binding = sweep.bindings[i];
      const Place& place = binding.place;
      Cursor& cursor = cursors_[i];
      cursor.column_bytes = place.columns == Columns::Dense ? place.item_bytes : 0;
      cursor.line_bytes = place.line_bytes;
      cursor.next_block = cursor.next_plane = workspace.at(place.address);
      const int base = place.address.base;
      cursor.to_next_tile = workspace.next_tile->offsets[base] - workspace.tile->offsets[base];
      cursor.view = &views_[binding.view];
      cursor.ahead = binding.ahead != 0 ? &views_[binding.ahead] : &unused_;
      *cursor.view = *cursor.ahead = cursor.view_at(nullptr);
    }
    std::fill_n(coordinates_.begin(), shape.planes.size(), 0);
  }

  void run() {
    for (bool more = true; more;) {
      more = enter_plane();
      for (Corner corner; corner.line < shape_.lines;) {
        Corner next{corner.line, corner.column + sweep_.block.width};
        if (next.column >= shape_.width) next = {corner.line + sweep_.block.lines, 0};
        enter_block(next);
        run_block(corner);
        corner = next;
      }
    }
  }

 private:
  // Follows a binding.
  struct Cursor {
    View* view;
    View* ahead;
    std::byte* block;
    std::byte* next_block;
    std::byte* plane;
    std::byte* next_plane;
    int64_t column_bytes;
    int64_t line_bytes;
    int64_t to_next_tile;

    [[nodiscard]] View view_at(std::byte* data) const {
      return {data, kChunkItems * column_bytes, line_bytes};
    }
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

  // Points the views at the next block, and finds the one after it, at `next`.
  void enter_block(Corner next) {
    const bool in_plane = next.line < shape_.lines;
    const bool skips_tile = sweep_.prefetches_next_tile;
    for (Cursor& cursor : std::span(cursors_.data(), sweep_.bindings.size())) {
      std::byte* block = cursor.next_block;
      std::byte* after =
          in_plane
              ? cursor.plane + (next.line * cursor.line_bytes + next.column * cursor.column_bytes)
              : cursor.next_plane;
      cursor.view->data = cursor.block = block;
      cursor.next_block = after;
      cursor.ahead->data = skips_tile ? block + cursor.to_next_tile : after;
    }
  }

  [[nodiscard]] bool can_read_chunks(const Place& place, const View& view, int64_t lines,
                                     int64_t width) const {
    const int64_t end = view.data - workspace_.origins[place.address.base] +
                        std::max<int64_t>(0, (lines - 1) * view.line_bytes) +
                        round_up(width, kChunkItems) * place.item_bytes;
    return end <= place.readable_end;
  }

  void copy_out(size_t index, uint16_t source, int64_t lines, int64_t width) {
    const Cursor& cursor = cursors_[index];
    workspace_.leaves->copy_lines(
        cursor.view_at(cursor.block), views_[source], lines, width * cursor.column_bytes,
        sweep_.bindings[index].place.streams ? &workspace_.stream : nullptr);
  }

  void begin_stand_ins(int64_t lines, int64_t width) {
    for (const Sweep::Binding& binding : sweep_.bindings) {
      if (binding.stand_in == 0) continue;
      View& view = views_[binding.view];
      if (!binding.is_written) {
        if (can_read_chunks(binding.place, view, lines, width)) continue;
        workspace_.leaves->copy_lines(views_[binding.stand_in], view, lines,
                                      width * binding.place.item_bytes, nullptr);
      }
      view = views_[binding.stand_in];
    }
  }

  void end_stand_ins(int64_t lines, int64_t width) {
    for (size_t i = 0; i < sweep_.bindings.size(); ++i) {
      const Sweep::Binding& binding = sweep_.bindings[i];
      if (binding.stand_in == 0) continue;
      if (binding.is_written) copy_out(i, binding.stand_in, lines, width);
      cursors_[i].view->line_bytes = cursors_[i].line_bytes;
    }
  }

  void run_block(Corner corner) {
    const int64_t lines = std::min(sweep_.block.lines, shape_.lines - corner.line);
    const int64_t width = std::min(sweep_.block.width, shape_.width - corner.column);
    const bool ragged = width % kChunkItems != 0;
    if (ragged) begin_stand_ins(lines, width);
    for (const Sweep::Instruction& instruction : sweep_.code) {
      instruction.leaf(views_.data(), instruction.args, instruction.each_line ? lines : 1,
                       instruction.each_column ? width : 1);
    }
    // A block continues the streamed runs of the one to its left.
    if (corner.column == 0) runs_before_ = workspace_.stream.runs;
    workspace_.stream.runs = runs_before_;
    for (const auto [binding, source] : sweep_.drains) copy_out(binding, source, lines, width);
    if (ragged) end_stand_ins(lines, width);
  }

  const Sweep& sweep_;
  const TileShape& shape_;
  Workspace& workspace_;
  int runs_before_ = 0;
  std::array<int64_t, kMaxTileAxes> coordinates_;
  View unused_;
  std::array<Cursor, Sweep::kMaxBindings> cursors_;  // for each binding
  std::array<View, Sweep::kMaxViews> views_;
};

}  // namespace

void run_sweep(const Sweep& sweep, const TileShape& shape, Workspace& workspace) {
  if (!sweep.bindings.empty()) SweepRun(sweep, shape, workspace).run();
}

}  // namespace strided::cpu
