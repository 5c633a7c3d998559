// How the CPU copies a box of items from one layout to another.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "cpu/plan/units.h"

namespace strided::cpu {

// A pair of byte distances: in the source, and in the destination.
struct Offsets {
  int64_t from = 0;
  int64_t to = 0;
};

struct MoveAxis {
  int64_t extent = 1;
  Offsets stride;
};

// A vector of source bytes, and which of them each byte of a destination vector takes.
struct Window {
  // A lane gives 0 where its pick is this, with both pshufb and tbl.
  static constexpr uint8_t kNone = 0x80;
  // A line gives its byte p where the pick is kTaken + p, and nothing where it is less.
  static constexpr uint8_t kTaken = kLineBytes;
  Offsets offset;
  int64_t picks;  // where they start in Move::picks
};

enum class MoveMethod : uint8_t {
  Units,      // copies `unit_bytes` at each `table` entry, at each step of `inner`
  Fill,       // the same, but repeats one item through each unit
  Transpose,  // to_rows[i] + j * unit_bytes <- from_rows[j] + i * unit_bytes
  Shuffle,    // builds each vector from `windows_per_vector` windows, at each step of `inner`
  Count,      // writes each source offset itself, as a U32, along `inner`
};

// The method runs once at each coordinate of `outer`.
struct Move {
  MoveMethod method = MoveMethod::Units;
  int64_t item_bytes = 0;
  int64_t unit_bytes = 0;
  Offsets start;
  MoveAxis inner;
  std::vector<MoveAxis> outer;  // innermost first
  double cycles = 0;            // an estimate, for each coordinate of `outer`
  int64_t vector_bytes = 0;     // of a transpose or a shuffle: one, two or four lanes

  std::vector<Offsets> table;

  std::vector<int64_t> from_rows;  // the last is repeated, to fill whole vectors
  std::vector<int64_t> to_rows;
  int64_t height = 0;            // from_rows, without those repeats
  int64_t from_end = 0;          // of the highest of those rows
  bool rows_share_sets = false;  // from_rows are whole lines apart, and crowd a few sets of L1

  static constexpr int kMaxHeldWindows = 4;  // of a vector, whose picks then stay in registers
  std::vector<Window> windows;
  std::vector<uint8_t> picks;
  int windows_per_vector = 0;
  bool shares_windows = false;  // there are as many vectors, and all read the same windows
  int64_t read_bytes = 0;       // of a vector's first window
  int64_t written_bytes = 0;    // of a vector

  // Whether it is a shuffle that can stream, if its destination starts with a cache line.
  [[nodiscard]] bool shuffles_whole_lines() const;
};

struct MoveOptions {
  int item_bytes;
  bool follows_source;  // which side is in memory, and should be walked in order
  // The widest shuffle that the instruction set has. 0 if it has none, or the loop is too short to
  // repay planning one.
  int64_t shuffle_bytes;
  bool can_mask;  // the instruction set can read and write a part of a vector
};

// Together the moves write the whole box and nothing else. They read nothing below the lowest
// source item or above the highest.
std::vector<Move> plan_copy(std::vector<MoveAxis> axes, const MoveOptions& options);
std::vector<Move> plan_count(std::vector<MoveAxis> axes);

}  // namespace strided::cpu
