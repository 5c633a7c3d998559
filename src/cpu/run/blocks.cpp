#include <algorithm>
#include <span>

#include "cpu/run/workspace.h"

namespace strided::cpu {
namespace {

// It covers the latency of memory (reductions benchmark, Zen 5).
constexpr int64_t kAheadBytes = 8 << 10;
// Nothing prefetches the start of a line, so that is kept short (blocks benchmark, Emerald Rapids).
constexpr int64_t kMinAheadsOfLine = 16;

// The start of a block, within its plane.
struct Corner {
  int64_t line = 0;
  int64_t column = 0;
};

class BlockRunner {
 public:
  BlockRunner(const BlockProgram& program, const TileShape& shape, Workspace& workspace)
      : program_(program), shape_(shape), workspace_(workspace) {
    views_[0] = {workspace.scratch(0), 0, 0};
    for (const BlockProgram::Register& reg : program.registers) {
      views_[reg.view] = {workspace.scratch(reg.offset), reg.chunk_bytes, reg.line_bytes};
    }
    for (size_t i = 0; i < program.refs.size(); ++i) {
      const BlockProgram::MemoryRef& ref = program.refs[i];
      const Location& place = ref.place;
      RefCursor& cursor = cursors_[i];
      cursor.column_bytes = place.columns == Columns::Dense ? place.column_bytes : 0;
      cursor.line_bytes = place.line_bytes;
      cursor.plane = ref.in_next_tile ? start_ahead(place) : workspace.at(place.address);
      cursor.view = &views_[ref.view];
      *cursor.view = cursor.view_at(nullptr);
    }
    std::fill_n(coordinates_.begin(), shape.planes.size(), 0);
  }

  void run() {
    do {
      for (int64_t line = 0; line < shape_.lines; line += program_.block.lines) {
        for (int64_t column = 0; column < shape_.width; column += program_.block.width)
          run_block({line, column});
      }
    } while (enter_next_plane());
  }

 private:
  struct RefCursor {
    View* view;
    std::byte* block;
    std::byte* plane;
    int64_t column_bytes;
    int64_t line_bytes;

    [[nodiscard]] View view_at(std::byte* data) const {
      return {data, kChunkItems * column_bytes, line_bytes};
    }
  };

  // What a fold prefetches for its first item. Anything near stays in L1.
  [[nodiscard]] std::byte* start_ahead(const Location& place) const {
    std::byte* const here = workspace_.at(place.address);
    std::byte* const next = workspace_.at(place.address, *workspace_.next_tile);
    if (workspace_.prefetch != Prefetch::ToFirstLevel)
      return workspace_.prefetch == Prefetch::None ? here : next;
    const int64_t width_bytes = shape_.width * place.item_bytes;
    if (program_.block.lines > 1) {
      if (width_bytes < kMinFollowedLineBytes) return next;
      return here + std::min(kAheadBytes / program_.block.lines, width_bytes / kMinAheadsOfLine);
    }
    const bool lines_continue =
        shape_.planes.empty() && next - here == shape_.lines * place.line_bytes;
    const int64_t lines_ahead = std::min(shape_.lines, ceil_div(kAheadBytes, width_bytes));
    return lines_continue ? here + lines_ahead * place.line_bytes : next;
  }

  // Returns whether the tile has one.
  bool enter_next_plane() {
    size_t axis = 0;
    while (axis < shape_.planes.size() && ++coordinates_[axis] == shape_.planes[axis]) {
      coordinates_[axis++] = 0;
    }
    if (axis == shape_.planes.size()) return false;
    for (size_t i = 0; i < program_.refs.size(); ++i) {
      const Dims& strides = program_.refs[i].place.plane_bytes;
      if (strides.empty()) continue;
      int64_t distance = strides[axis];
      for (size_t inner = 0; inner < axis; ++inner)
        distance -= strides[inner] * (shape_.planes[inner] - 1);
      cursors_[i].plane += distance;
    }
    return true;
  }

  [[nodiscard]] bool can_read_chunks(const Location& place, const View& view, int64_t lines,
                                     int64_t width) const {
    const int64_t end = view.data - workspace_.origins[place.address.base] +
                        std::max<int64_t>(0, (lines - 1) * view.line_bytes) +
                        round_up(width, kChunkItems) * place.item_bytes;
    return end <= place.readable_end;
  }

  void copy_out(size_t index, uint16_t source, int64_t lines, int64_t width) {
    const RefCursor& cursor = cursors_[index];
    Stream* stream = program_.refs[index].place.streams ? &workspace_.stream : nullptr;
    workspace_.movers->copy_lines(cursor.view_at(cursor.block), views_[source], lines,
                                  width * cursor.column_bytes, workspace_.prefetcher, stream);
  }

  void begin_stand_ins(int64_t lines, int64_t width) {
    for (const BlockProgram::MemoryRef& ref : program_.refs) {
      if (ref.stand_in == 0) continue;
      View& view = views_[ref.view];
      if (!ref.is_written) {
        if (can_read_chunks(ref.place, view, lines, width)) continue;
        workspace_.movers->copy_lines(views_[ref.stand_in], view, lines,
                                      width * ref.place.item_bytes, workspace_.prefetcher, nullptr);
      }
      view = views_[ref.stand_in];
    }
  }

  void end_stand_ins(int64_t lines, int64_t width) {
    for (size_t i = 0; i < program_.refs.size(); ++i) {
      const BlockProgram::MemoryRef& ref = program_.refs[i];
      if (ref.stand_in == 0) continue;
      if (ref.is_written) copy_out(i, ref.stand_in, lines, width);
      cursors_[i].view->line_bytes = cursors_[i].line_bytes;
    }
  }

  void run_block(Corner corner) {
    const int64_t lines = std::min(program_.block.lines, shape_.lines - corner.line);
    const int64_t width = std::min(program_.block.width, shape_.width - corner.column);
    for (RefCursor& cursor : std::span(cursors_.data(), program_.refs.size())) {
      cursor.view->data = cursor.block =
          cursor.plane + (corner.line * cursor.line_bytes + corner.column * cursor.column_bytes);
    }
    const bool ragged = width % kChunkItems != 0;
    if (ragged) begin_stand_ins(lines, width);
    for (const BlockProgram::Drain& drain : program_.drains) {
      const RefCursor& cursor = cursors_[drain.ref];
      const auto edges = reinterpret_cast<uintptr_t>(cursor.block) | (width * cursor.column_bytes);
      const bool is_direct = drain.can_be_direct && !ragged && edges % kLineBytes == 0;
      cursor.view->chunk_bytes = is_direct ? kChunkItems * cursor.column_bytes : 0;
    }
    for (const BlockProgram::Instruction& instruction : program_.code) {
      if (!instruction.each_column && corner.column != 0) continue;
      const int64_t own_lines = instruction.each_line ? lines : 1;
      const int64_t own_width = instruction.each_column ? width : 1;
      workspace_.prefetcher.advance(own_lines * own_width * instruction.work_per_item);
      instruction.microkernel(views_.data(), instruction.args, own_lines, own_width);
    }
    // A block continues the streamed runs of the one to its left.
    if (corner.column == 0) runs_before_ = workspace_.stream.runs;
    workspace_.stream.runs = runs_before_;
    for (const BlockProgram::Drain& drain : program_.drains) {
      if (cursors_[drain.ref].view->chunk_bytes == 0) copy_out(drain.ref, drain.view, lines, width);
    }
    if (ragged) end_stand_ins(lines, width);
  }

  const BlockProgram& program_;
  const TileShape& shape_;
  Workspace& workspace_;
  int runs_before_ = 0;
  std::array<int64_t, kMaxTileAxes> coordinates_;
  std::array<RefCursor, BlockProgram::kMaxRefs> cursors_;  // for each ref
  std::array<View, BlockProgram::kMaxViews> views_;
};

}  // namespace

void run_blocks(const BlockProgram& program, const TileShape& shape, Workspace& workspace) {
  if (!program.refs.empty()) BlockRunner(program, shape, workspace).run();
}

}  // namespace strided::cpu
