// The leaves that copy. They know item sizes, not types.
#include <algorithm>
#include <utility>

#include "cpu/simd/lanes.h"
#include "cpu/simd/stream.h"

namespace strided::cpu::STRIDED_ISA {
namespace {

template <int kBytes>
STRIDED_INLINE void copy_fixed(std::byte* to, In from) {
  if constexpr (kBytes == kVectorBytes) {
    store(to, 0, load<Vector<uint8_t, kBytes>>(from));  // GCC would split a memcpy in two
  } else {
    std::memcpy(to, from, kBytes);
  }
}

// Copies from kBytes to twice as many, as two pieces that may overlap.
template <int kBytes>
STRIDED_INLINE void copy_ends(std::byte* to, In from, int64_t size) {
  copy_fixed<kBytes>(to, from);
  copy_fixed<kBytes>(to + size - kBytes, from + size - kBytes);
}

// Copies a line or more.
STRIDED_INLINE void copy_long(std::byte* to, In from, int64_t size, int64_t ahead) {
  const auto copy_at = [&](int64_t offset) STRIDED_INLINE_LAMBDA {
    __builtin_prefetch(from + offset + ahead);
    copy_line(to + offset, from + offset);
  };
  for (int64_t done = 0; done < size - kLineBytes; done += kLineBytes) copy_at(done);
  copy_at(size - kLineBytes);
}

// Calls `visit` with the cheapest way to copy `size` bytes.
template <typename Visit>
STRIDED_INLINE void with_copier(int64_t size, int64_t ahead, Visit visit) {
  const auto short_sizes = [&]<int kBytes>() STRIDED_INLINE_LAMBDA {
    const auto prefetch = [=](In from) STRIDED_INLINE_LAMBDA {
      if constexpr (kBytes >= kLaneBytes) __builtin_prefetch(from + ahead);
    };
    if (size == kBytes) {
      return visit([=](std::byte* to, In from) { prefetch(from), copy_fixed<kBytes>(to, from); });
    }
    visit([=](std::byte* to, In from) { prefetch(from), copy_ends<kBytes>(to, from, size); });
  };
  if (size == 1) return visit([](std::byte* to, In from) { *to = *from; });
  if (size < 4) return short_sizes.template operator()<2>();
  if (size < 8) return short_sizes.template operator()<4>();
  if (size < 16) return short_sizes.template operator()<8>();
  if (size < 32) return short_sizes.template operator()<16>();
  if (size < 64) return short_sizes.template operator()<32>();
  visit([=](std::byte* to, In from) { copy_long(to, from, size, ahead); });
}

template <typename Copy>
[[gnu::noinline]] void for_each_unit(const Move& move, const MoveCall& call, Copy copy) {
  const auto [extent, stride] = move.inner;
  const Offsets* table = move.table.data();
  const auto entries = static_cast<int64_t>(move.table.size());
  std::byte* to = call.to;
  In from = call.from;
  if (entries == 1) {
#pragma GCC unroll 4
    for (int64_t step = 0; step < extent; ++step)
      copy(to + step * stride.to, from + step * stride.from);
    return;
  }
  for (int64_t step = 0; step < extent; ++step, to += stride.to, from += stride.from) {
    for (int64_t i = 0; i < entries; ++i) copy(to + table[i].to, from + table[i].from);
  }
}

void copy_units(const Move& move, const MoveCall& call) {
  const int64_t size = move.unit_bytes;
  if (Stream* stream = call.stream; stream != nullptr && size >= kLineBytes) {
    return for_each_unit(move, call,
                         [=](std::byte* to, In from) { stream_run(*stream, to, from, size); });
  }
  with_copier(size, call.next_from - call.from,
              [&](auto copy) { for_each_unit(move, call, copy); });
}

void fill_units(const Move& move, const MoveCall& call) {
  with_size(move.item_bytes, [&]<typename T>(T) {
    for_each_unit(move, call, [last = move.unit_bytes - kLaneBytes](std::byte* to, In from) {
      const auto lane = load<T>(from) + Vector<T, kLaneBytes>{};
      for (int64_t done = 0; done < last; done += kLaneBytes) store(to + done, 0, lane);
      store(to + last, 0, lane);
    });
  });
}

// Each round of zips moves one bit of the row number into the column number.
template <typename Lanes, int kUnit, int kDistance, int kSide>
STRIDED_INLINE void transpose_square(typename Lanes::Raw (&rows)[kSide]) {
#pragma GCC unroll 16
  for (int i = 0; i < kSide; ++i) {
    if ((i & kDistance) == 0) Lanes::template zip<kUnit>(rows[i], rows[i + kDistance]);
  }
  if constexpr (kDistance > 1) transpose_square<Lanes, kUnit, kDistance / 2>(rows);
}

// Transposes `length` units of each row of a strip. The last square overlaps the one before it.
template <typename Lanes, int kUnit, typename RowAt>
STRIDED_INLINE void transpose_strip(std::byte* to, const int64_t* to_rows, int64_t length,
                                    RowAt row_at) {
  constexpr int kSide = kLaneBytes / kUnit;
  for (int64_t done = 0; done < length; done += kSide) {
    const int64_t column = std::min(done, length - kSide);
    typename Lanes::Raw rows[kSide];
#pragma GCC unroll 16
    for (int i = 0; i < kSide; ++i) {
      rows[i] = Lanes::read(row_at(i) + column * kUnit,
                            row_at(i + (Lanes::kLanes - 1) * kSide) + column * kUnit);
    }
    transpose_square<Lanes, kUnit, kSide / 2>(rows);
#pragma GCC unroll 16
    for (int i = 0; i < kSide; ++i) store(to + to_rows[column + i], 0, rows[i]);
  }
}

// Reads a strip of source rows along their length, a piece at a time. The last strip, and the last
// piece of a strip, overlap the ones before them.
template <typename Lanes, int kUnit>
void transpose(const Move& move, const MoveCall& call) {
  constexpr int kStrip = kLaneBytes / kUnit * Lanes::kLanes;
  constexpr int64_t kPiece = kLineBytes / kUnit;
  const int64_t* from_rows = move.from_rows.data();
  const int64_t* to_rows = move.to_rows.data();
  const auto height = static_cast<int64_t>(move.from_rows.size());
  const auto length = static_cast<int64_t>(move.to_rows.size());
  const In from = call.from;
  for (int64_t next = 0; next < height; next += kStrip) {
    const int64_t strip = std::min(next, height - kStrip);
    const bool is_last = next + kStrip >= height;
    const In ahead = is_last ? call.next_from : from;
    const int64_t* ahead_rows =
        from_rows + (is_last ? 0 : std::min(next + kStrip, height - kStrip));
    std::byte* const to = call.to + strip * kUnit;
    const int64_t* rows = from_rows + strip;
    const auto prefetch = [&](int64_t column) STRIDED_INLINE_LAMBDA {
      for (int i = 0; i < kStrip; ++i) __builtin_prefetch(ahead + column * kUnit + ahead_rows[i]);
    };
    if (length < kPiece) {
      prefetch(0);
      transpose_strip<Lanes, kUnit>(to, to_rows, length, [&](int i) { return from + rows[i]; });
      continue;
    }
    for (int64_t done = 0; done < length; done += kPiece) {
      const int64_t column = std::min(done, length - kPiece);
      const In source = from + column * kUnit;
      prefetch(column);
      if constexpr (kUnit == 1) {
        // So many rows may share one cache set, so each line is read only once.
        alignas(kLineBytes) std::byte pieces[kStrip][kLineBytes];
#pragma GCC unroll 4
        for (int i = 0; i < kStrip; ++i) copy_line(pieces[i], source + rows[i]);
        transpose_strip<Lanes, kUnit>(to, to_rows + column, kPiece,
                                      [&](int i) { return pieces[i]; });
      } else {
        transpose_strip<Lanes, kUnit>(to, to_rows + column, kPiece,
                                      [&](int i) { return source + rows[i]; });
      }
    }
    prefetch(length - 1);
  }
}

void transpose_units(const Move& move, const MoveCall& call) {
  with_size(move.unit_bytes, [&]<typename T>(T) {
    if (move.from_rows.size() * sizeof(T) >= WidestLanes::kLanes * kLaneBytes) {
      return transpose<WidestLanes, sizeof(T)>(move, call);
    }
    transpose<OneLane, sizeof(T)>(move, call);
  });
}

// Steps between visits to the same lines for different lanes.
constexpr int64_t kStepsInCache = 64;

// kWindows is the number of windows for each lane, which then stay in registers, or 0 for any.
template <typename Lanes, int kWindows>
void shuffle(const Move& move, const MoveCall& call) {
  const int count = kWindows == 0 ? move.windows_per_lane : kWindows;
  const auto [extent, stride] = move.inner;
  const int64_t ahead = call.next_from - call.from;
  for (int64_t first = 0; first < extent; first += kStepsInCache) {
    const int64_t last = std::min(extent, first + kStepsInCache) - 1;
    for (size_t lane = 0; lane < move.windows.size(); lane += count) {
      const Window* windows = &move.windows[lane];
      typename Lanes::Raw picks[kWindows == 0 ? kLaneBytes : kWindows];
      In sources[kWindows == 0 ? kLaneBytes : kWindows];
      for (int i = 0; i < count; ++i) {
        const auto* bytes = reinterpret_cast<In>(windows[i].picks.data());
        picks[i] = Lanes::read(bytes, bytes);
        sources[i] = call.from + windows[i].offset.from;
      }
      std::byte* const to = call.to + windows[0].offset.to;
      for (int64_t step = first; step <= last; step += Lanes::kLanes) {
        const int64_t other = std::min(step + 1, last);
        typename Lanes::Raw bytes{};
        for (int i = 0; i < count; ++i) {
          const In source = sources[i] + step * stride.from;
          if (i % 2 == 0) __builtin_prefetch(source + ahead);
          bytes |= Lanes::pick(Lanes::read(source, sources[i] + other * stride.from), picks[i]);
        }
        Lanes::write(to + step * stride.to, to + other * stride.to, bytes);
      }
    }
  }
}

template <typename Lanes>
void shuffle_lanes(const Move& move, const MoveCall& call) {
  if constexpr (kCanPick) {
    constexpr std::array kByWindows{shuffle<Lanes, 0>, shuffle<Lanes, 1>, shuffle<Lanes, 2>,
                                    shuffle<Lanes, 3>, shuffle<Lanes, 4>};
    const size_t windows = move.windows_per_lane;
    kByWindows[windows < kByWindows.size() ? windows : 0](move, call);
  }
}

void run_move(const Move& move, const MoveCall& call) {
  if (move.method == MoveMethod::Units) return copy_units(move, call);
  if (move.method == MoveMethod::Transpose) return transpose_units(move, call);
  if (move.method == MoveMethod::Fill) return fill_units(move, call);
  shuffle_lanes<WidestLanes>(move, call);
}

void count(const MoveAxis& axis, std::byte* to, int64_t first) {
  const auto write = [&, extent = axis.extent](int64_t spacing) STRIDED_INLINE_LAMBDA {
    auto value = static_cast<uint32_t>(first);
    const auto increase = static_cast<uint32_t>(axis.stride.from);
    for (int64_t step = 0; step < extent; ++step, value += increase)
      store(to + step * spacing, 0, value);
  };
  if (axis.stride.to == sizeof(uint32_t)) return write(sizeof(uint32_t));  // vectorised
  write(axis.stride.to);
}

void copy_lines(const View& to, const View& from, int64_t lines, int64_t bytes, Stream* stream) {
  if (to.line_bytes == bytes && from.line_bytes == bytes) bytes *= std::exchange(lines, 1);
  const auto each_line = [&](auto copy) STRIDED_INLINE_LAMBDA {
    for (int64_t line = 0; line < lines; ++line) {
      copy(to.data + line * to.line_bytes, from.data + line * from.line_bytes);
    }
  };
  if (stream == nullptr || bytes < kLineBytes) return with_copier(bytes, 0, each_line);
  each_line([&](std::byte* run, In source) { stream_run(*stream, run, source, bytes); });
}

}  // namespace

const MoveLeaves kMoveLeaves{kCanPick, kCanStream, run_move, count, copy_lines, finish_stream};

}  // namespace strided::cpu::STRIDED_ISA
