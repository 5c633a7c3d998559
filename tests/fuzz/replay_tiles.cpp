// The tile_*.h files and tiles.h. Each byte of threadgroup memory holds the address that it was
// staged from, or the number of the element that was computed into it.
#include <map>

#include "replay.h"

namespace strided::fuzz {
namespace {

constexpr int64_t kUnset = -1;
enum CopyColumn : uint8_t { kInMemory, kInTile, kCopyColumns };
constexpr uint32_t kSector = 32;

int side(Index edges, Index edge) { return (edges & edge) != 0 ? 1 : 0; }

uint32_t take_small_digit(uint32_t& n, const args::Length& length) {
  const uint32_t quotient = (n + 1) * Index(length.reciprocal) >> 32;
  const uint32_t digit = n - quotient * length.value;
  require(digit < length.value, "division by a reciprocal is exact");
  n = quotient;
  return digit;
}

const args::Length& length_of(const auto& axis, Index edges) {
  return axis.length[side(edges, axis.edge)];
}

// Of the first `used` axes.
uint32_t box_size(const auto& axes, Index edges, size_t used) {
  uint32_t size = 1;
  for (size_t k = 0; k < used; ++k) size *= length_of(axes[k], edges).value;
  return size;
}

uint32_t add_place(const auto& axes, Index edges, size_t used, bool repeats, uint32_t flat,
                   Offsets& at) {
  for (size_t k = 0; k < used; ++k) {
    const Index digit =
        repeats || k + 1 < used ? take_small_digit(flat, length_of(axes[k], edges)) : flat;
    for (size_t i = 0; i < axes[k].stride.size(); ++i) at[i] += digit * axes[k].stride[i];
  }
  return flat;
}

struct Tile {
  Offsets origin{};
  Index edges = 0;
};

bool move_to(const Machine& m, const args::Grid& grid, Index number, Tile& tile) {
  Index in_block = m.take_digit(number, grid.block);
  for (const args::GridAxis& axis : std::span(grid.axes).first(grid.rank)) {
    const Index digit = m.take_digit(number, axis.blocks) * axis.in_block.value +
                        m.take_digit(in_block, axis.in_block);
    if (digit >= Index(axis.tiles)) return false;
    if (digit == 0) tile.edges |= axis.first_edge;
    if (digit + 1 == Index(axis.tiles)) tile.edges |= axis.last_edge;
    for (int i = 0; i < m.operands; ++i) tile.origin[i] += digit * axis.stride[i];
  }
  return number == 0;
}

using args::Copy;

class Storage {
 public:
  Storage(Machine& machine, const auto& given)
      : m(machine), lines(given.lines), copies(given.copies) {}

  void stage(const Tile& tile, int64_t reserved_bytes) {
    bytes.assign(m.launch.threadgroup_bytes, kUnset);
    reserved = reserved_bytes;
    for (int i = 0; i < m.loads; ++i) {
      const Access& access = m.launch.access[i];
      const uint32_t chunk = access.chunk_bytes;
      each_chunk(i, tile, [&](const Offsets& run, uint32_t run_bytes, uint32_t into_run) {
        const uint32_t skew = access.ragged ? run[kInMemory] & (chunk - 1) : 0;
        if (access.ragged && into_run >= skew + run_bytes) return;
        const Index offset = m.wrap(run[kInMemory] - skew + into_run);
        const Index begin = access.held > 0 ? copies[access.stage].begin : 0;
        const Index end = copies[access.stage].end;
        const bool is_whole = !access.ragged || (offset >= begin && m.wrap(end - offset) >= chunk);
        const int size = is_whole ? chunk : 1;
        for (Index at = offset; at < offset + chunk; at += size) {
          require(!is_whole || at >= begin, "a chunk starts inside its operand");
          if (is_whole || (at >= begin && at < end))
            fill(run[kInTile] - skew + into_run + (at - offset), size, m.touch(i, at, size));
        }
      });
    }
  }

  [[nodiscard]] Offsets first_place(const Tile& tile) const {
    Offsets place = tile.origin;
    for (int i = 0; i < m.operands; ++i) {
      const Access& access = m.launch.access[i];
      if (access.stage >= 0)
        place[i] = copies[access.stage].start + (place[i] & (access.chunk_bytes - 1));
    }
    return place;
  }

  [[nodiscard]] uint32_t line_count(const Tile& tile) const {
    return box_size(lines.starts, tile.edges, lines.starts.size());
  }

  void follow_line(const Tile& tile, Offsets place, uint32_t line) {
    add_place(lines.starts, tile.edges, lines.starts.size(), false, line, place);
    const Index length = lines.length[side(tile.edges, lines.edge)];
    for (; m.wrap(place[m.operands]) < length; place[m.operands] += lines.parts) {
      take_element(place);
      for (int i = 0; i < m.operands; ++i) place[i] += lines.step[i];
    }
  }

  // Only a map's one store is ever staged.
  void copy_out(const Tile& tile) {
    const int i = m.loads;
    const Access& access = m.launch.access[i];
    if (access.stage < 0) return;
    const Copy& copy = copies[access.stage];
    const bool has_head = copy.first_edge == 0 || side(tile.edges, copy.first_edge) != 0;
    const bool has_tail = copy.first_edge == 0 || side(tile.edges, copy.last_edge) != 0;
    const auto store = [&](const Offsets& run, uint32_t into_run, int size) {
      const int64_t address = m.touch(i, m.wrap(run[kInMemory] + into_run), size);
      const uint32_t in_tile = run[kInTile] + into_run;
      at(in_tile, size);
      for (int byte = 0; byte < size; byte += size_of(i)) {
        const auto element = computed.find(in_tile + byte);
        require(element != computed.end(), "an item is computed before it is copied out");
        element->second[i] = address + byte;
        finish(element->second);
      }
    };
    each_chunk(i, tile, [&](const Offsets& run, uint32_t run_bytes, uint32_t past_head) {
      const uint32_t head = access.ragged ? -run[kInMemory] % kSector : 0;
      if (!access.ragged ||
          head + past_head / kSector * kSector + (has_tail ? kSector - 1 : 0) < run_bytes) {
        store(run, head + past_head, access.chunk_bytes);
      }
    });
    const uint32_t run_bytes = copy.run[side(tile.edges, copy.last_edge)].bytes;
    for (uint32_t number = 0; access.ragged && number < cursors(i, tile, copy.ends); ++number) {
      follow_cursor(i, tile, copy.ends, number, [&](const Offsets& run) {
        const uint32_t head = std::min<uint32_t>(-run[kInMemory] % kSector, run_bytes);
        for (uint32_t byte = 0; has_head && byte < head; byte += size_of(i))
          store(run, byte, size_of(i));
        for (uint32_t byte = run_bytes - (run_bytes - head) % kSector; has_tail && byte < run_bytes;
             byte += size_of(i))
          store(run, byte, size_of(i));
      });
    }
    computed.clear();
  }

 private:
  [[nodiscard]] int size_of(int i) const { return item_bytes(m.launch.loop.operand(i).type); }

  int64_t* at(uint32_t offset, int size) {
    require(offset >= reserved && size_t{offset} + size <= bytes.size() && offset % size == 0,
            "an access is inside the tile, and aligned");
    return &bytes[offset];
  }

  void fill(uint32_t offset, int size, int64_t first) {
    int64_t* to = at(offset, size);
    for (int byte = 0; byte < size; ++byte) {
      require(to[byte] == kUnset, "a byte of the tile is written once");
      to[byte] = first + byte;
    }
  }

  [[nodiscard]] uint32_t cursors(int i, const Tile& tile, const args::Dealing& dealing) const {
    const Access& access = m.launch.access[i];
    return box_size(copies[access.stage].runs, tile.edges, access.copy_rank - 1) * dealing.parts;
  }

  template <typename Move>
  void follow_cursor(int i, const Tile& tile, const args::Dealing& dealing, uint32_t number,
                     Move move) {
    const Access& access = m.launch.access[i];
    const Copy& copy = copies[access.stage];
    const Index lowest = copy.run[side(tile.edges, copy.last_edge)].lowest;
    Offsets place{tile.origin[i] - lowest, first_place(tile)[i] - lowest};
    uint32_t along = add_place(copy.runs, tile.edges, access.copy_rank, false, number, place);
    for (; along < length_of(copy.runs[access.copy_rank - 1], tile.edges).value;
         along += dealing.parts) {
      move(place);
      for (int column = 0; column < kCopyColumns; ++column) place[column] += dealing.step[column];
    }
  }

  template <typename Move>
  void each_chunk(int i, const Tile& tile, Move move) {
    const Access& access = m.launch.access[i];
    if (access.stage < 0) return;
    const Copy& copy = copies[access.stage];
    const args::Run& run = copy.run[side(tile.edges, copy.last_edge)];
    // Held chunks are numbered through the whole box, as if each run had a cursor of its own.
    const args::Dealing each_apart{length_of(copy.runs[access.copy_rank - 1], tile.edges).value,
                                   {0, 0}};
    const args::Dealing& dealing = access.held > 0 ? each_apart : copy.chunks;
    for (uint32_t flat = 0; flat < cursors(i, tile, dealing) * run.chunks.value; ++flat) {
      uint32_t number = flat;
      const uint32_t into_run = take_small_digit(number, run.chunks) * access.chunk_bytes;
      follow_cursor(i, tile, dealing, number,
                    [&](const Offsets& place) { move(place, run.bytes, into_run); });
    }
  }

  void take_element(const Offsets& place) {
    Addresses element;
    for (int i = 0; i < m.operands; ++i) {
      const Access& access = m.launch.access[i];
      if (access.stage < 0) {
        element[i] = m.touch(i, m.wrap(access.scalar ? m.origin[i] : place[i]), size_of(i));
      } else if (i < m.loads) {
        const int64_t* item = at(place[i], size_of(i));
        element[i] = *item;
        require(*item != kUnset && item[size_of(i) - 1] == *item + size_of(i) - 1,
                "a whole item is staged");
      }
    }
    if (m.launch.access[m.loads].stage < 0) return finish(element);
    fill(place[m.loads], size_of(m.loads), 0);
    computed[static_cast<uint32_t>(place[m.loads])] = element;
  }

  void finish(const Addresses& element) {
    m.visit(element);
    for (int i = m.loads; i < m.operands && !m.launch.loop.body.reduces(); ++i)
      m.write(i, element[i]);
  }

  Machine& m;
  const args::Lines& lines;
  const std::vector<Copy>& copies;

  std::vector<int64_t> bytes;
  int64_t reserved = 0;
  std::map<uint32_t, Addresses> computed;
};

template <typename Run>
void each_group(const Machine& m, Run run) {
  Tile first;
  std::ranges::copy(m.origin, first.origin.begin());
  for (int64_t x = 0; x < m.launch.grid.groups[0]; ++x) run(x, first);
}

void replay_maps(Machine& m) {
  const auto& given = std::get<args::TilesArguments>(m.launch.arguments);
  Storage storage(m, given);
  each_group(m, [&](Index number, Tile tile) {
    if (!move_to(m, given.grid, number, tile)) return;
    storage.stage(tile, 0);
    for (uint32_t line = 0; line < storage.line_count(tile); ++line)
      storage.follow_line(tile, storage.first_place(tile), line);
    storage.copy_out(tile);
  });
}

void replay_folds(Machine& m) {
  const auto& given = std::get<args::TileFoldsArguments>(m.launch.arguments);
  const auto& rows = given.rows;
  const Index reduced_tiles = given.reduced_tiles;
  Storage storage(m, given);
  const bool whole_rows = m.size("kWholeRows") != 0;
  const Index lanes = whole_rows ? 1 : given.lanes;
  require(!whole_rows || (reduced_tiles == 1 && given.segments.value == 1),
          "a whole row is in one tile");
  int64_t slot_bytes = 0;
  for (const Step& step : m.launch.loop.body.steps) {
    if (step.kind == StepKind::Reduce && !whole_rows)
      slot_bytes += (is_float_sum(step) ? 2 : 1) * carrier_bytes(m.launch.loop);
  }

  each_group(m, [&](Index kept_tile, Tile kept) {
    const Index segment = m.take_digit(kept_tile, given.segments);
    if (!move_to(m, given.kept, kept_tile, kept)) return;
    const uint32_t row_count = box_size(rows, kept.edges, rows.size());
    for (Index number = segment; number < reduced_tiles; number += given.segments.value) {
      Tile tile = kept;
      require(move_to(m, given.reduced, number, tile), "no number of a reduced tile is spare");
      storage.stage(tile, row_count * lanes * slot_bytes);
      for (uint32_t slot = 0; slot < row_count * lanes; ++slot) {
        Offsets row = storage.first_place(tile);
        const uint32_t lap = add_place(rows, kept.edges, rows.size(), !whole_rows, slot, row);
        const uint32_t lane = whole_rows ? 0 : lap;
        require(lane == slot / row_count, "the slots that are joined belong to one row");
        for (uint32_t line = lane; line < storage.line_count(tile); line += lanes)
          storage.follow_line(tile, row, line);
      }
    }
    for (uint32_t slot = 0; slot < row_count; ++slot) {
      Offsets row = storage.first_place(kept);
      add_place(rows, kept.edges, rows.size(), false, slot, row);
      for (int i = m.loads; i < m.operands; ++i) {
        const int size = item_bytes(m.launch.loop.operand(i).type);
        m.write(i, m.touch(i, m.wrap(row[i] + segment * given.segment_step[i]), size));
      }
    }
  });
}

}  // namespace

void replay_tiles(Machine& machine) {
  machine.launch.skeleton == Skeleton::Tiles ? replay_maps(machine) : replay_folds(machine);
}

}  // namespace strided::fuzz
