// How the CPU copies a box of items from one layout to another.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "plan/cpu_units.h"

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

// A lane of source bytes, and which of them each byte of a destination lane takes.
struct Window {
  static constexpr uint8_t kNone = 0x80;  // both pshufb and tbl give 0 for it
  std::array<uint8_t, kLaneBytes> picks;
  Offsets offset;
};

enum class MoveMethod : uint8_t {
  Units,      // copies `unit_bytes` at each `table` entry, at each step of `inner`
  Fill,       // the same, but repeats one item through each unit
  Transpose,  // to_rows[i] + j * unit_bytes <- from_rows[j] + i * unit_bytes
  Shuffle,    // builds each lane from `windows_per_lane` windows, at each step of `inner`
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
  std::vector<Offsets> table;
  std::vector<int64_t> from_rows;
  std::vector<int64_t> to_rows;
  std::vector<Window> windows;
  int windows_per_lane = 0;
};

struct MoveOptions {
  int item_bytes;
  bool follows_source;  // which side is in memory, and should be walked in order
  bool may_shuffle;     // the instruction set can, and the loop is long enough to repay planning
};

// Together the moves write the whole box and nothing else. They read nothing below the lowest
// source item or above the highest.
std::vector<Move> plan_copy(std::vector<MoveAxis> axes, const MoveOptions& options);
std::vector<Move> plan_count(std::vector<MoveAxis> axes);

}  // namespace strided::cpu
