// The tile_*.h files and tiles.h. Each byte of threadgroup memory holds the address that it was
// staged from, or the number of the element that was computed into it.
#include <map>

#include "replay.h"

namespace strided::fuzz {
namespace {

constexpr int64_t kUnset = -1;
constexpr int kLengthWords = 5;  // a BoxAxis before its strides
enum CopyColumn : uint8_t { kInMemory, kInTile, kCopyColumns };
constexpr uint32_t kSector = 32;

int side(Index edges, Index edge) { return (edges & edge) != 0 ? 1 : 0; }

uint32_t take_small_digit(uint32_t& n, Row length) {
  const uint32_t quotient = (n + 1) * length[1] >> 32;
  const uint32_t digit = n - quotient * length[0];
  require(digit < length[0], "division by a reciprocal is exact");
  n = quotient;
  return digit;
}

struct Axes {
  Axes(Machine& m, int rank, size_t columns)
      : columns(columns), words(m.take(rank * (kLengthWords + columns))) {}

  [[nodiscard]] int rank() const { return words.size() / (kLengthWords + columns); }
  [[nodiscard]] Row axis(int k) const { return words.subspan(k * (kLengthWords + columns)); }
  [[nodiscard]] Row length(int k, Index edges) const {
    return axis(k).subspan(1 + 2 * side(edges, axis(k)[0]));
  }
  [[nodiscard]] uint32_t size(Index edges, int used) const {
    uint32_t size = 1;
    for (int k = 0; k < used; ++k) size *= length(k, edges)[0];
    return size;
  }
  uint32_t add_place(Index edges, int used, bool repeats, uint32_t flat, Offsets& at) const {
    for (int k = 0; k < used; ++k) {
      const uint32_t digit =
          repeats || k + 1 < used ? take_small_digit(flat, length(k, edges)) : flat;
      for (size_t i = 0; i < columns; ++i) at[i] += digit * axis(k)[kLengthWords + i];
    }
    return flat;
  }

  size_t columns;
  Row words;
};

struct Tile {
  Offsets origin{};
  Index edges = 0;
};

struct Grid {
  explicit Grid(Machine& m)
      : rank(m.take()), block(m.take(3)), axes(m.take(m.size("kMaxGridRank") * (9 + m.operands))) {}

  bool move_to(const Machine& m, Index number, Tile& tile) const {
    Index in_block = m.take_digit(number, block);
    for (Index k = 0; k < rank; ++k) {
      const Row axis = axes.subspan(k * (9 + m.operands));
      const Index digit =
          m.take_digit(number, axis.subspan(3)) * axis[0] + m.take_digit(in_block, axis);
      if (digit >= axis[6]) return false;
      if (digit == 0) tile.edges |= axis[7];
      if (digit + 1 == axis[6]) tile.edges |= axis[8];
      for (int i = 0; i < m.operands; ++i) tile.origin[i] += digit * axis[9 + i];
    }
    return number == 0;
  }

  Index rank;
  Row block, axes;
};

struct Copy {
  explicit Copy(Machine& m)
      : start(m.take()),
        end(m.take()),
        first_edge(m.take()),
        last_edge(m.take()),
        runs{m.take(4), m.take(4)},
        chunks(m.take(1 + kCopyColumns)),
        ends(m.take(1 + kCopyColumns)),
        axes(m, m.size("kMaxCopyRank"), kCopyColumns) {}

  Index start, end, first_edge, last_edge;
  std::array<Row, 2> runs;  // lowest, bytes, and the chunks with their reciprocal
  Row chunks, ends;         // how each is dealt: the parts, and the steps
  Axes axes;
};

// The lines and the copies, with which both skeletons' arguments end.
class Storage {
 public:
  explicit Storage(Machine& machine) : m(machine) {
    for (int stage = 0; stage < std::max(1, m.size("kStages")); ++stage) copies.emplace_back(m);
  }

  void stage(const Tile& tile, int64_t reserved_bytes) {
    bytes.assign(m.launch.shared_bytes, kUnset);
    reserved = reserved_bytes;
    for (int i = 0; i < m.loads; ++i) {
      const Access& access = m.launch.access[i];
      const uint32_t chunk = access.chunk_bytes;
      each_chunk(i, tile, [&](const Offsets& run, uint32_t run_bytes, uint32_t into_run) {
        const uint32_t skew = access.ragged ? run[kInMemory] & (chunk - 1) : 0;
        if (access.ragged && into_run >= skew + run_bytes) return;
        const Index offset = m.wrap(run[kInMemory] - skew + into_run);
        const Index left = m.wrap(copies[access.stage].end - offset);
        const bool is_whole = !access.ragged || left >= chunk;
        const int size = is_whole ? chunk : 1;
        for (Index k = 0; k < (is_whole ? 1 : left); ++k)
          fill(run[kInTile] - skew + into_run + k, size, m.touch(i, offset + k, size));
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

  [[nodiscard]] uint32_t lines(const Tile& tile) const {
    return starts.size(tile.edges, starts.rank());
  }

  void follow_line(const Tile& tile, Offsets place, uint32_t line) {
    starts.add_place(tile.edges, starts.rank(), false, line, place);
    for (; m.wrap(place[m.operands]) < length[side(tile.edges, edge)]; place[m.operands] += parts) {
      take_element(place);
      for (int i = 0; i < m.operands; ++i) place[i] += step[i];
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
    const uint32_t run_bytes = copy.runs[side(tile.edges, copy.last_edge)][1];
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

  [[nodiscard]] uint32_t cursors(int i, const Tile& tile, Row dealing) const {
    const Access& access = m.launch.access[i];
    return copies[access.stage].axes.size(tile.edges, access.copy_rank - 1) * dealing[0];
  }

  template <typename Move>
  void follow_cursor(int i, const Tile& tile, Row dealing, uint32_t number, Move move) {
    const Access& access = m.launch.access[i];
    const Copy& copy = copies[access.stage];
    const Index lowest = copy.runs[side(tile.edges, copy.last_edge)][0];
    Offsets place{tile.origin[i] - lowest, first_place(tile)[i] - lowest};
    uint32_t along = copy.axes.add_place(tile.edges, access.copy_rank, false, number, place);
    for (; along < copy.axes.length(access.copy_rank - 1, tile.edges)[0]; along += dealing[0]) {
      move(place);
      for (int column = 0; column < kCopyColumns; ++column) place[column] += dealing[1 + column];
    }
  }

  template <typename Move>
  void each_chunk(int i, const Tile& tile, Move move) {
    const Access& access = m.launch.access[i];
    if (access.stage < 0) return;
    const Copy& copy = copies[access.stage];
    const Row run = copy.runs[side(tile.edges, copy.last_edge)];
    for (uint32_t flat = 0; flat < cursors(i, tile, copy.chunks) * run[2]; ++flat) {
      uint32_t number = flat;
      const uint32_t into_run = take_small_digit(number, run.subspan(2)) * access.chunk_bytes;
      follow_cursor(i, tile, copy.chunks, number,
                    [&](const Offsets& place) { move(place, run[1], into_run); });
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
  // In the order of the arguments.
  const Index edge = m.take();
  const Row length = m.take(2);
  const Index parts = m.take();
  const Row step = m.take(m.operands);
  const Axes starts{m, m.size("kLineRank"), static_cast<size_t>(m.operands) + 1};
  std::vector<Copy> copies;

  std::vector<int64_t> bytes;
  int64_t reserved = 0;
  std::map<uint32_t, Addresses> computed;
};

template <typename Run>
void each_group(const Machine& m, Index groups_x, Run run) {
  Tile first;
  std::ranges::copy(m.origin, first.origin.begin());
  for (int64_t z = 0; z < m.launch.groups[2]; ++z) {
    for (int64_t x = 0; x < m.launch.groups[0]; ++x) run(z * groups_x + x, first);
  }
}

void replay_maps(Machine& m) {
  const Index groups_x = m.take();
  const Grid grid(m);
  Storage storage(m);
  each_group(m, groups_x, [&](Index number, Tile tile) {
    if (!grid.move_to(m, number, tile)) return;
    storage.stage(tile, 0);
    for (uint32_t line = 0; line < storage.lines(tile); ++line)
      storage.follow_line(tile, storage.first_place(tile), line);
    storage.copy_out(tile);
  });
}

void replay_folds(Machine& m) {
  const Index groups_x = m.take();
  const Row shares = m.take(3), share_step = m.take(m.operands);
  const Index reduced_tiles = m.take(), all_lanes = m.take();
  const Grid kept_grid(m), reduced_grid(m);
  const Axes rows(m, m.size("kRowRank"), m.operands + 1);
  Storage storage(m);
  const bool whole_rows = m.size("kWholeRows") != 0;
  const Index lanes = whole_rows ? 1 : all_lanes;
  require(!whole_rows || (reduced_tiles == 1 && shares[0] == 1), "a whole row is in one tile");
  int64_t slot_bytes = 0;
  for (const Step& step : m.launch.loop.body.steps) {
    if (step.kind == StepKind::Reduce && !whole_rows)
      slot_bytes += (is_float_sum(step) ? 2 : 1) * carrier_bytes(m.launch.loop);
  }

  each_group(m, groups_x, [&](Index kept_tile, Tile kept) {
    const Index share = m.take_digit(kept_tile, shares);
    if (!kept_grid.move_to(m, kept_tile, kept)) return;
    const uint32_t row_count = rows.size(kept.edges, rows.rank());
    for (Index number = share; number < reduced_tiles; number += shares[0]) {
      Tile tile = kept;
      require(reduced_grid.move_to(m, number, tile), "no number of a reduced tile is spare");
      storage.stage(tile, row_count * lanes * slot_bytes);
      for (uint32_t slot = 0; slot < row_count * lanes; ++slot) {
        Offsets row = storage.first_place(tile);
        const uint32_t lap = rows.add_place(kept.edges, rows.rank(), !whole_rows, slot, row);
        const uint32_t lane = whole_rows ? 0 : lap;
        require(lane == slot / row_count, "the slots that are joined belong to one row");
        for (uint32_t line = lane; line < storage.lines(tile); line += lanes)
          storage.follow_line(tile, row, line);
      }
    }
    for (uint32_t slot = 0; slot < row_count; ++slot) {
      Offsets row = storage.first_place(kept);
      rows.add_place(kept.edges, rows.rank(), false, slot, row);
      for (int i = m.loads; i < m.operands; ++i) {
        const int size = item_bytes(m.launch.loop.operand(i).type);
        m.write(i, m.touch(i, m.wrap(row[i] + share * share_step[i]), size));
      }
    }
  });
}

}  // namespace

void replay_tiles(Machine& machine) {
  machine.launch.skeleton == Skeleton::Tiles ? replay_maps(machine) : replay_folds(machine);
}

}  // namespace strided::fuzz
