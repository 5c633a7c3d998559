// tile_sweeps.h, tiles.h and tile_folds.h. Each byte of threadgroup memory holds the address that
// it was staged from.
#include <utility>

#include "replay.h"

namespace strided::fuzz {
namespace {

constexpr int64_t kUnstaged = -1;

struct Sweep {
  Sweep(Machine& m, size_t columns)
      : columns(columns),
        patch_rank(m.take()),
        patch_items(m.take()),
        steps(m.take()),
        extents(m.take(3 * m.size("kMaxPatchRank"))),
        strides(m.take(columns * m.size("kMaxPatchRank"))),
        step_offsets(m.take(columns * m.size("kMaxSteps"))) {}

  [[nodiscard]] Offsets place(const Machine& m, Index item) const {
    Offsets at{};
    for (Index axis = 0; axis < patch_rank; ++axis) {
      const Index digit = m.take_digit(item, extents.subspan(3 * axis));
      for (size_t i = 0; i < columns; ++i) at[i] += digit * strides[axis * columns + i];
    }
    return at;
  }

  [[nodiscard]] Row step(Index number) const {
    require((number + 1) * columns <= step_offsets.size(), "a sweep's steps are all listed");
    return step_offsets.subspan(number * columns, columns);
  }

  size_t columns;
  Index patch_rank, patch_items, steps;
  Row extents, strides, step_offsets;
};

bool passes(Index guard, Index bits) { return static_cast<uint32_t>(~guard & bits) == 0; }

class TileReplay {
 public:
  explicit TileReplay(Machine& machine) : m(machine) {
    for (int stage = 0; stage < std::max(1, m.size("kStages")); ++stage) {
      stages.emplace_back(m, 2);
      swizzle_shifts.push_back(m.take());
    }
  }

  void run() {
    const auto [x, shares, z] = m.launch.groups;
    for (int64_t group = 0; group < x * z; ++group) {
      const Index tile = group / x * groups_x + group % x;
      for (int64_t share = 0; share < shares && tile < kept_tiles; ++share) {
        m.launch.skeleton == Skeleton::Tiles ? map_tile(tile) : fold_tiles(tile, share);
      }
    }
  }

 private:
  [[nodiscard]] int bytes_of(int i) const { return item_bytes(m.launch.loop.operand(i).type); }

  int64_t* in_tile(int i, uint32_t offset, int bytes) {
    const Access& access = m.launch.access[i];
    const uint32_t banks = bytes_of(i) == 8 ? 0x78 : 0x7c;
    if (access.swizzled) offset ^= offset >> swizzle_shifts[access.stage] & banks;
    const size_t start = size_t{offset} + access.tile_start_bytes;
    require(start + bytes <= storage.size() && start % bytes == 0,
            "an access is inside the tile, and aligned");
    return &storage[start];
  }

  void stage_load(int i, Index origin) {
    const Access& access = m.launch.access[i];
    const Sweep& sweep = stages[access.stage];
    const int bytes = access.stage_run * bytes_of(i);
    const int piece = bytes_of(i) == 8 ? 8 : std::min(bytes, 4);
    for (int thread = 0; thread < threads; ++thread) {
      const Offsets own = sweep.place(m, thread * access.stage_run);
      for (Index number = 0; number < sweep.steps; ++number) {
        const Row step = sweep.step(number);
        const int64_t from = m.touch(i, m.wrap(origin + own[0]) + m.wrap(step[0]), bytes);
        for (int start = 0; start < bytes; start += piece) {
          int64_t* to = in_tile(i, own[1] + step[1] + start, piece);
          for (int byte = 0; byte < piece; ++byte) {
            const int64_t source = from + start + byte;
            require(to[byte] == kUnstaged || to[byte] == source,
                    "threads that race stage one byte");
            to[byte] = source;
          }
        }
      }
    }
  }

  Offsets stage_tile(Index tile) {
    Offsets origin{};
    std::ranges::copy(m.origin, origin.begin());
    origin[guard] = guard_bias;
    for (Index axis = 0; axis < grid_rank; ++axis) {
      const Row words = grid.subspan(axis * grid_axis_words);
      const Index digit = m.take_digit(tile, words);
      for (int i = 0; i < m.operands; ++i) origin[i] += digit * words[3 + i];
      for (int i = 0; i <= guard && digit + 1 == words[0]; ++i)
        origin[i] -= words[3 + m.operands + i];
    }
    storage.assign(m.launch.shared_bytes, kUnstaged);
    for (int i = 0; i < m.loads; ++i) {
      if (m.launch.access[i].stage >= 0) stage_load(i, std::exchange(origin[i], 0));
    }
    return origin;
  }

  // Finds a thread's items, which are `pitch` apart in the patch.
  void place_items(const Offsets& origin, Index first, Index pitch) {
    for (int v = 0; v < run_items; ++v) {
      own[v] = last.place(m, first + v * pitch);
      for (int i = 0; i <= guard; ++i) own[v][i] += origin[i];
    }
  }

  Addresses element(Row step, int v) {
    Addresses found;
    for (int i = 0; i < m.operands; ++i) {
      const Access& access = m.launch.access[i];
      const int size = bytes_of(i);
      const bool whole_run = access.ways > 0;
      const Index own_offset = own[whole_run ? 0 : v][i];
      if (access.scalar) {
        found[i] = m.touch(i, m.wrap(m.origin[i]), size);
      } else if (access.stage >= 0) {
        found[i] = *in_tile(i, own_offset + step[i], size);
      } else {
        const Index offset =
            i < m.loads ? m.wrap(own_offset + step[i]) : m.wrap(own_offset) + m.wrap(step[i]);
        found[i] =
            m.touch(i, offset, whole_run ? run_items * size : size) + (whole_run ? v * size : 0);
      }
    }
    return found;
  }

  void map_tile(Index tile) {
    const Offsets origin = stage_tile(tile);
    for (Index first = 0; first < std::min<Index>(threads * run_items, last.patch_items);
         first += run_items) {
      place_items(origin, first, 1);
      for (Index number = 0; number < last.steps; ++number) {
        const Row step = last.step(number);
        for (int v = 0; v < run_items; ++v) {
          const Addresses found = element(step, v);
          if (!passes(own[0][guard] + step[guard], guard_bits)) continue;
          m.visit(found);
          for (int i = m.loads; i < m.operands; ++i) m.write(i, found[i]);
        }
      }
    }
  }

  void fold_tiles(Index kept_tile, Index share) {
    const Index first = share * tiles_in_share;
    const Index end = std::min(first + tiles_in_share, reduced_tiles);
    for (Index tile = std::min(first, end - 1); tile < end; ++tile) {
      const Offsets origin = stage_tile(kept_tile * reduced_tiles + tile);
      for (int thread = 0; thread < threads; ++thread) {
        place_items(origin, thread, threads);
        for (int v = 0; v < run_items; ++v) {
          const Index item = v * threads + thread;
          if (tile >= first) fold_item(item, v);
          if (tile + 1 < end || item >= kept_items || !passes(own[v][guard], kept_guard_bits))
            continue;
          for (int i = m.loads; i < m.operands; ++i) {
            m.write(i, m.touch(i, m.wrap(own[v][i] + share * share_step[i]), bytes_of(i)));
          }
        }
      }
    }
  }

  // Spare threads fold too, but join_copies leaves them out.
  void fold_item(Index item, int v) {
    const bool is_joined = item < last.patch_items / kept_items * kept_items;
    require(!is_joined || m.wrap(last.place(m, item)[m.loads] -
                                 last.place(m, item % kept_items)[m.loads]) == 0,
            "the copies that are joined belong to one row");
    for (Index number = 0; number < last.steps; ++number) {
      const Row step = last.step(number);
      const Addresses found = element(step, v);
      if (is_joined && passes(own[v][guard] + step[guard], guard_bits)) m.visit(found);
    }
  }

  Machine& m;
  const int guard = m.operands, threads = m.launch.threads[0], run_items = m.size("kRun");
  const size_t grid_axis_words = 3 + 2 * m.operands + 1;
  // In the order of the arguments.
  const Index groups_x = m.take(), kept_tiles = m.take(), reduced_tiles = m.take();
  const Index tiles_in_share = m.take(), kept_items = m.take(), kept_guard_bits = m.take();
  const Row share_step = m.take(m.operands);
  const Index guard_bits = m.take(), guard_bias = m.take(), grid_rank = m.take();
  const Row grid = m.take(m.size("kMaxGridRank") * grid_axis_words);
  const Sweep last{m, static_cast<size_t>(m.operands) + 1};
  std::vector<Sweep> stages;
  std::vector<Index> swizzle_shifts;

  std::vector<Offsets> own = std::vector<Offsets>(run_items);
  std::vector<int64_t> storage;
};

}  // namespace

void replay_tiles(Machine& machine) { TileReplay(machine).run(); }

}  // namespace strided::fuzz
