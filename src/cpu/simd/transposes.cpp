// The microkernel of MoveMethod::Transpose.
#include <algorithm>

#include "cpu/simd/lanes.h"
#include "cpu/simd/moves.h"

namespace strided::cpu::STRIDED_ISA {
namespace {

// Each round of zips moves one bit of the row number into the column number.
template <typename Lanes, int kUnit, int kDistance, int kSide>
STRIDED_INLINE void transpose_square(typename Lanes::Raw (&rows)[kSide]) {
#pragma GCC unroll 16
  for (int i = 0; i < kSide; ++i) {
    if ((i & kDistance) == 0) Lanes::template zip<kUnit>(rows[i], rows[i + kDistance]);
  }
  if constexpr (kDistance > 1) transpose_square<Lanes, kUnit, kDistance / 2>(rows);
}

// As many source rows as fill one vector of each destination row, from some column on.
template <typename Lanes, int kUnit>
struct Patch {
  using Raw = typename Lanes::Raw;
  static constexpr int kSide = kLaneBytes / kUnit;

  std::byte* to;
  const int64_t* to_rows;
  In from;
  const int64_t* from_rows;
  ByteMask written;

  // Transposes a line of each row.
  STRIDED_INLINE void transpose_lines() const {
    Raw squares[kLanesPerLine][kSide];
#pragma GCC unroll 4
    for (int i = 0; i < kSide; ++i) {
      read_lines<Lanes>(rows_from(i), [&](int square, Raw bytes)
                                          STRIDED_INLINE_LAMBDA { squares[square][i] = bytes; });
    }
    if constexpr (kSide <= 4) {
#pragma GCC unroll 4
      for (int i = 0; i < kLanesPerLine; ++i) write(squares[i], i * kSide, kSide);
    } else {
#pragma GCC unroll 1
      for (int i = 0; i < kLanesPerLine; ++i) {
        Raw rows[kSide];
#pragma GCC unroll 16
        for (int j = 0; j < kSide; ++j) rows[j] = squares[i][j];
        write(rows, i * kSide, kSide);
      }
    }
  }

  // Transposes `columns` units of each row, which read_lane(address) gives.
  STRIDED_INLINE void transpose_lanes(int64_t columns, auto read_lane) const {
    Raw rows[kSide];
#pragma GCC unroll 16
    for (int i = 0; i < kSide; ++i)
      rows[i] = Lanes::join([&](int lane)
                                STRIDED_INLINE_LAMBDA { return read_lane(rows_from(i)(lane)); });
    write(rows, 0, columns);
  }

 private:
  // Each lane holds a square of its own.
  [[nodiscard]] STRIDED_INLINE auto rows_from(int i) const {
    return [this, i](int lane) STRIDED_INLINE_LAMBDA { return from + from_rows[i + lane * kSide]; };
  }

  STRIDED_INLINE void write(Raw (&rows)[kSide], int first, int64_t count) const {
    transpose_square<Lanes, kUnit, kSide / 2>(rows);
#pragma GCC unroll 16
    for (int i = 0; i < kSide; ++i) {
      if (i < count) store_part(to + to_rows[first + i], rows[i], written);
    }
  }
};

// Reads rows that are shorter than a lane. What follows a row in its lane is unspecified.
struct ShortRows {
  int64_t bytes;
  In end;  // of the highest

  STRIDED_INLINE OneLane::Raw operator()(In row) const {
    if (kCanMask || end - row >= kLaneBytes) [[likely]]
      return load_part<OneLane::Raw>(row, first_bytes(bytes));
    return read_exactly(row, bytes);
  }

  [[gnu::noinline, gnu::cold]] static OneLane::Raw read_exactly(In row, int64_t bytes) {
    OneLane::Raw lane{};
    std::memcpy(&lane, row, bytes);
    return lane;
  }
};

// Reads a strip of source rows along their length, a piece at a time. A strip fills a line of each
// destination row. The last of anything overlaps the one before it.
template <typename Lanes, int kUnit>
void transpose_strips(const Move& move, const MoveCall& call) {
  constexpr int64_t kSide = kLaneBytes / kUnit;
  constexpr int64_t kRows = kSide * Lanes::kLanes;
  constexpr int64_t kLine = kLineBytes / kUnit;
  const int64_t* const from_rows = move.from_rows.data();
  const int64_t* const to_rows = move.to_rows.data();
  const int64_t height = move.height;
  const auto length = static_cast<int64_t>(move.to_rows.size());
  const In from = call.from;
  std::byte* const to = call.to;
  // Rows that share a set evict each other before the line that a piece ends in is read again.
  const auto skew = static_cast<int64_t>(-reinterpret_cast<uintptr_t>(from) % kLineBytes);
  const bool aligns = move.rows_share_sets && skew % kUnit == 0 && length >= 2 * kLine;
  const int64_t head = aligns ? skew / kUnit : 0;
  for (int64_t strip = 0; strip < height; strip += kLine) {
    const int64_t end = std::min(strip + kLine, height);
    for (int64_t done = 0; done < length;) {
      const int64_t stop = done < head ? head : length;
      const bool takes_line = length >= kLine && stop - done > kLine / 2;
      const int64_t piece = takes_line ? kLine : std::min(kSide, length);
      const int64_t column = std::min(done, length - piece);
      call.prefetcher.advance((end - strip) * piece * kUnit);
      for (int64_t next = strip; next < end; next += kRows) {
        // A part of a vector keeps the stores aligned, which an overlap does not.
        const int64_t row = kCanMask ? next : std::min(next, height - kRows);
        const ByteMask written = first_bytes(std::min(height - row, kRows) * kUnit);
        const Patch<Lanes, kUnit> patch{to + row * kUnit, to_rows + column, from + column * kUnit,
                                        from_rows + row, written};
        if (takes_line) {
          patch.transpose_lines();
        } else if (piece == kSide) {
          patch.transpose_lanes(kSide,
                                [](In at) STRIDED_INLINE_LAMBDA { return load<OneLane::Raw>(at); });
        } else {
          patch.transpose_lanes(piece, ShortRows{piece * kUnit, from + move.from_end});
        }
      }
      done = std::min(done + piece, stop);
    }
  }
}

}  // namespace

void transpose(const Move& move, const MoveCall& call) {
  with_size(move.unit_bytes, [&]<typename T>(T) {
    const int64_t lanes = move.vector_bytes / kLaneBytes;
    if (lanes >= WidestLanes::kLanes) return transpose_strips<WidestLanes, sizeof(T)>(move, call);
    if (lanes >= TwoLanes::kLanes) return transpose_strips<TwoLanes, sizeof(T)>(move, call);
    transpose_strips<OneLane, sizeof(T)>(move, call);
  });
}

}  // namespace strided::cpu::STRIDED_ISA
