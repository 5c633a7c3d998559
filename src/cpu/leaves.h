// The innermost loops: all the code that is compiled once for each instruction set.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "plan/cpu_move.h"
#include "plan/cpu_tiling.h"
#include "program/ops.h"

namespace strided::cpu {

// Where a value is, over one block. A distance of 0 repeats a chunk, or a line.
struct View {
  std::byte* data;
  int64_t chunk_bytes;
  int64_t line_bytes;
};

// Numbers of views. `ahead` is memory that a later block reads, to prefetch during the work.
struct Args {
  uint16_t out = 0;
  std::array<uint16_t, 3> in{};
  uint16_t ahead = 0;
};

// Runs one step over a block. It reads and writes whole chunks, so up to a chunk past `width`.
using StepLeaf = void (*)(const View* views, const Args& args, int64_t lines, int64_t width);

enum class FoldAxis : uint8_t {
  Columns,  // each line is folded into one item
  Lines,    // the lines are folded into one line
};

struct StepLeaves {
  StepLeaf (*map)(Op op, Type operand);
  StepLeaf (*cast)(Type from, Type to);
  StepLeaf (*copy)(int item_bytes);
  StepLeaf (*splat)(int item_bytes);  // makes a chunk of the first item of each line
};

// Folds in[0] into what `out` holds. `total` is the operand's type, or F64 for an F32.
using FindFold = StepLeaf (*)(Op op, Type operand, Type total, FoldAxis axis);

// The ends of streamed runs, which fill only a part of a cache line. They wait here to be
// completed by the next run, or else for the line to be fetched.
struct PartialLines {
  struct Part {
    std::array<std::byte, 2 * kLineBytes> bytes;
    std::byte* to;
    int64_t size;
  };
  static constexpr unsigned kCapacity = 16;
  std::array<Part, kCapacity> ring;
  unsigned begin = 0;
  unsigned end = 0;
};

struct MoveCall {
  std::byte* to;
  const std::byte* from;
  const std::byte* next_from;  // of the next call, to prefetch
  PartialLines* stream;        // set if the destination should bypass the cache
};

struct MoveLeaves {
  bool can_shuffle;
  bool can_stream;
  // One coordinate of Move::outer, for every method but Count.
  void (*move)(const Move& move, const MoveCall& call);
  void (*count)(const MoveAxis& axis, std::byte* to, int64_t first);
  void (*copy_lines)(const View& to, const View& from, int64_t lines, int64_t bytes,
                     PartialLines* stream);
  // Makes all streamed bytes visible to other threads.
  void (*finish_stream)(PartialLines& stream);
};

struct Leaves {
  const StepLeaves& steps;
  FindFold fold;
  const MoveLeaves& moves;
};

#define STRIDED_DECLARE_LEAVES(isa)                                   \
  namespace isa {                                                     \
  extern const StepLeaves kStepLeaves;                                \
  extern const MoveLeaves kMoveLeaves;                                \
  StepLeaf find_fold(Op op, Type operand, Type total, FoldAxis axis); \
  }
STRIDED_DECLARE_LEAVES(avx512)
STRIDED_DECLARE_LEAVES(avx2)
STRIDED_DECLARE_LEAVES(neon)
STRIDED_DECLARE_LEAVES(baseline)
#undef STRIDED_DECLARE_LEAVES

// Those of instruction_set().
const Leaves& leaves();

}  // namespace strided::cpu
