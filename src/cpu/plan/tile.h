// A tile of a loop, and the addresses within it.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "cpu/plan/microkernels.h"
#include "cpu/plan/tiling.h"
#include "loop/loop.h"

namespace strided::cpu {

// An address is an offset from a base: scratch, the kernel's constants, or a tile of an operand.
inline constexpr int kScratchBase = 0;
inline constexpr int kConstantsBase = 1;
inline constexpr int kFirstOperandBase = 2;
inline constexpr int kMaxBases = kFirstOperandBase + 2 * kMaxOperands;
inline constexpr int kMaxAdaptedSteps = 2 * kMaxSteps;

// A tile holds under 2^kMaxTileAxes items, so it extends along fewer axes than this.
inline constexpr int kMaxTileAxes = 24;

struct Address {
  int base = kScratchBase;
  int64_t offset = 0;
};

inline constexpr int64_t kScratchBytes = 1 << 20;  // a thread's working memory

// Hands out offsets into scratch while a kernel is planned.
class ScratchLayout {
 public:
  int64_t reserve(int64_t bytes) {
    const int64_t offset = size_;
    // The spare lines take the reads past a last chunk, and keep equal sizes in different sets.
    size_ += round_up(bytes, kLineBytes) + 5 * kLineBytes;
    return offset;
  }
  [[nodiscard]] int64_t size() const { return size_; }

 private:
  int64_t size_ = 0;
};

struct TileShape {
  int64_t width = 1;
  int64_t lines = 1;
  Dims planes;  // extents
};

struct Tile {
  int shape;                               // numbers a TileShape
  std::array<int64_t, kMaxBases> offsets;  // from each base's origin
};

// Copies one tile of an operand to scratch, or back.
struct Transfer {
  Address from;
  Address to;
  bool streams = false;
  std::vector<std::vector<Move>> moves;  // for each tile shape
};

}  // namespace strided::cpu
