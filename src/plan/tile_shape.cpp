#include "plan/tile_shape.h"

#include <algorithm>
#include <array>
#include <bit>
#include <numeric>
#include <span>

#include "plan/gpu_launch.h"

namespace strided {
namespace {

constexpr int kNoSwizzle = 31;

// Equal tiles repeat the least at the edge. Round lengths keep their runs aligned.
int64_t even_length(int64_t extent, int64_t most) {
  if (extent <= most) return extent;
  const auto quantum =
      std::max<int64_t>(4, static_cast<int64_t>(std::bit_floor<uint64_t>(most)) / 4);
  if (most < quantum) return most;
  const int64_t count = ceil_div(extent, most / quantum * quantum);
  return ceil_div(extent, count * quantum) * quantum;
}

// The first axis that the tile does not hold whole, of the side whose run is shortest.
int shortest_side(const Dims& extents, const Dims& tile, const std::vector<Side>& sides,
                  const std::vector<bool>& settled) {
  int best = -1;
  int64_t shortest = 0;
  for (const Side& side : sides) {
    int64_t run = side.weight;
    for (const int axis : side.order) {
      run *= tile[axis];
      if (tile[axis] == extents[axis]) continue;
      if (!settled[axis] && (best < 0 || run < shortest)) {
        best = axis;
        shortest = run;
      }
      break;
    }
  }
  return best;
}

std::optional<Sweep> make_sweep(const Order& order, const Dims& tile, int run, int threads) {
  Sweep sweep{.run = run, .patch = Dims(tile.size(), 1)};
  int64_t covered = 1;
  bool full = false;
  for (const int axis : order) {
    if (tile[axis] == 1) continue;
    sweep.order.push_back(axis);
    int64_t length = full ? 1 : std::min(tile[axis], int64_t{threads} * run / covered);
    if (!full && length < tile[axis]) {
      // Steps should start on a sector, and must start on a run.
      int64_t quantum = 8 * run / std::gcd<int64_t>(covered, 8 * run);
      if (4 * (length % quantum) > length) quantum = run / std::gcd<int64_t>(covered, run);
      if (length < quantum) return std::nullopt;
      length = length / quantum * quantum;
      length = ceil_div(ceil_div(tile[axis], ceil_div(tile[axis], length)), quantum) * quantum;
      full = true;
    }
    sweep.patch[axis] = length;
    sweep.steps *= ceil_div(tile[axis], length);
    covered *= length;
  }
  return sweep;
}

int64_t offset_in_patch(const Sweep& sweep, const Dims& strides, int64_t item) {
  int64_t offset = 0;
  for (const int axis : sweep.order) {
    offset += item % sweep.patch[axis] * strides[axis];
    item /= sweep.patch[axis];
  }
  return offset;
}

// The most words that one SIMD group reads from one bank.
int bank_conflicts(const Sweep& reader, const TileStorage& storage, int item_bytes) {
  std::array<int64_t, kSimdWidth> words{};
  for (int lane = 0; lane < kSimdWidth; ++lane) {
    words[lane] =
        offset_in_patch(reader, storage.strides_bytes, int64_t{lane} * reader.run) / kWordBytes;
  }
  std::ranges::sort(words);
  std::array<int, kSimdWidth> uses{};
  for (const int64_t word : std::span(words.begin(), std::unique(words.begin(), words.end()))) {
    ++uses[(word ^ (word >> storage.swizzle_shift & (item_bytes == 8 ? 30 : 31))) % kSimdWidth];
  }
  return std::ranges::max(uses);
}

}  // namespace

Dims choose_tile(const Loop& loop, const std::vector<Side>& sides, int64_t capacity,
                 int64_t kept_capacity) {
  Dims tile(loop.rank(), 1);
  Dims target(loop.rank(), 1);
  std::vector<bool> settled(loop.rank());
  for (int axis = 0; (axis = shortest_side(loop.extents, tile, sides, settled)) >= 0;) {
    const auto room_in = [&](int64_t items, int rank) {
      return items * tile[axis] /
             std::reduce(tile.begin(), tile.begin() + rank, int64_t{1}, std::multiplies{});
    };
    int64_t room = room_in(capacity, loop.rank());
    if (axis < loop.kept_rank) room = std::min(room, room_in(kept_capacity, loop.kept_rank));
    target[axis] *= 2;
    // An axis that almost fits is taken whole.
    const bool almost = 2 * loop.extents[axis] <= 3 * target[axis];
    const int64_t most = std::min(room, almost ? loop.extents[axis] : target[axis]);
    tile[axis] = std::max(tile[axis], even_length(loop.extents[axis], most));
    settled[axis] = target[axis] >= room;
  }
  return tile;
}

Sweep plain_sweep(const Order& order, const Dims& tile, int items) {
  return make_sweep(order, tile, 1, items).value_or(Sweep{});
}

bool runs_are_dense(const Sweep& sweep, const Dims& tile, const Dims& extents,
                    const Operand& operand) {
  const int64_t size = item_bytes(operand.type);
  int64_t items = 1;
  Order spanned;
  for (const int axis : sweep.order) {
    if (operand.buffer == kNoBuffer || operand.strides_bytes[axis] != items * size) return false;
    spanned.push_back(axis);
    if (items * std::gcd(std::gcd(extents[axis], tile[axis]), sweep.patch[axis]) % sweep.run == 0) {
      return is_aligned(operand, access_bytes(sweep.run * size), spanned);
    }
    if (sweep.patch[axis] != extents[axis]) return false;
    items *= extents[axis];
  }
  return false;
}

Sweep widest_sweep(const Order& order, const Dims& tile, const Dims& extents,
                   const Operand& operand, int threads, int bytes) {
  for (int run = bytes / item_bytes(operand.type); run > 1; run /= 2) {
    const std::optional<Sweep> sweep = make_sweep(order, tile, run, threads);
    if (sweep && runs_are_dense(*sweep, tile, extents, operand)) return *sweep;
  }
  return plain_sweep(order, tile, threads);
}

TileStorage lay_out(const Sweep& writer, const Sweep& reader, const Dims& tile, int item_bytes,
                    int64_t spare_bytes) {
  std::vector<TileStorage> choices;
  int64_t dense_bytes = 0;
  // A pad may not fall inside one of the writer's runs.
  for (size_t padded = 0; padded < (spare_bytes > 0 ? writer.order.size() : 0) || padded == 0;
       ++padded) {
    TileStorage storage{Dims(tile.size()), kNoSwizzle};
    int64_t stride = item_bytes;
    for (size_t i = 0; i < writer.order.size(); ++i) {
      if (i == padded && i > 0 && stride % (writer.run * item_bytes) == 0) {
        stride = (ceil_div(stride, kWordBytes) | 1) * kWordBytes;
      }
      storage.strides_bytes[writer.order[i]] = stride;
      stride *= tile[writer.order[i]];
    }
    if (padded == 0) dense_bytes = stride;
    if (stride <= dense_bytes + spare_bytes) choices.push_back(std::move(storage));
  }
  for (int shift = 5; spare_bytes == 0 && shift <= 11; ++shift) {
    choices.push_back({choices[0].strides_bytes, shift});
  }
  return *std::ranges::min_element(choices, {}, [&](const TileStorage& storage) {
    return bank_conflicts(reader, storage, item_bytes);
  });
}

}  // namespace strided
