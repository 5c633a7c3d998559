// The innermost loops: all the code that is compiled once for each instruction set.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "cpu/plan/move.h"
#include "cpu/plan/units.h"
#include "ir/ops.h"

namespace strided::cpu {

// Where a value is, over one block. A distance of 0 repeats a chunk, or a line.
struct View {
  std::byte* data;
  int64_t chunk_bytes;
  int64_t line_bytes;
};

// Numbers of views.
struct Args {
  uint16_t out = 0;
  std::array<uint16_t, 4> in{};
  // Unless its chunk_bytes is 0, a map writes its result here too, bypassing the cache. Each of its
  // lines then is a whole number of cache lines.
  uint16_t streamed = 0;
};

// Runs one step over a block. It reads and writes whole chunks, so up to a chunk past `width`.
using Microkernel = void (*)(const View* views, const Args& args, int64_t lines, int64_t width);

enum class FoldAxis : uint8_t {
  Columns,  // each line is folded into one item
  Lines,    // the lines are folded into one line
};

// An operand that a microkernel widens as it reads it. Term i is Args::in[i], or its float32
// product with Args::in[i + 2], which has the same type.
struct Term {
  Type type;
  bool is_product = false;
  bool is_rounded = false;  // the product is rounded to `type`, a half type
};

// The types of a float32 map that also does the steps before it, or narrows its result.
struct MergedTypes {
  Type result;
  std::array<Term, 2> terms;
};

// One thread's stores that bypass the cache. Only whole lines can, so the end of each run is kept
// until the run that continues it.
struct Stream {
  struct Tail {
    // The last of a run. Those in a partial line are unwritten.
    std::array<std::byte, kLineBytes> bytes;
    std::byte* end;
  };
  struct Waiting {
    std::array<std::byte, kLineBytes> bytes;
    std::byte* to;
    int64_t skipped;
    int64_t size;
  };
  static constexpr int kMaxTails = 2048;
  static constexpr unsigned kMaxWaiting = 16;

  Tail* tails = nullptr;  // in scratch
  int tail_count = 0;
  int runs = 0;  // so far in this tile
  std::array<Waiting, kMaxWaiting> waiting;
  unsigned first_waiting = 0;
  unsigned end_waiting = 0;
};

class Prefetcher;

struct MoveCall {
  std::byte* to;
  const std::byte* from;
  Prefetcher& prefetcher;
  Stream* stream;  // set if the destination should bypass the cache
};

struct MoveKernels {
  int64_t (*shuffle_bytes)();  // as in MoveOptions
  bool can_mask;
  bool can_stream;
  // One coordinate of Move::outer, for every method but Count.
  void (*move)(const Move& move, const MoveCall& call);
  void (*count)(const MoveAxis& axis, std::byte* to, int64_t first);
  void (*copy_lines)(const View& to, const View& from, int64_t lines, int64_t bytes,
                     Prefetcher& prefetcher, Stream* stream);
  // Makes all streamed bytes visible to other threads.
  void (*finish_stream)(Stream& stream);
};

// A long float32 scan would otherwise round at each of its items.
constexpr Type scan_total(Op op, Type type) {
  return type == Type::F32 && !info(op).has(kExact) ? Type::F64 : type;
}

struct Microkernels {
  Microkernel (*map)(Op op, Type operand);
  Microkernel (*merged_map)(Op op, const MergedTypes& types);  // null if there is none
  Microkernel (*cast)(Type from, Type to);
  Microkernel (*copy)(int item_bytes);
  Microkernel (*splat)(int item_bytes);  // makes a chunk of the first item of each line
  // Folds a term into what `out` holds; in[1] holds the identity, and in[3] is prefetched
  // meanwhile. There is always a microkernel for a plain term of the total's type, and from F32 to
  // F64 for Add and Multiply. Else it may be null.
  Microkernel (*fold)(Op op, Term term, Type total, FoldAxis axis);
  // Args::in has the terms, and the totals so far, of type `scan_total`, which it updates.
  Microkernel (*scan)(Op op, Type type, FoldAxis axis, bool exclusive);
  // Args::in has the offsets, the operand, and for a scatter its values and its conditions.
  Microkernel (*gather)(int item_bytes, Type offset);
  Microkernel (*scatter)(Op op, Type type, Type offset);
  const MoveKernels& moves;
};

#define STRIDED_DECLARE_MICROKERNELS(isa)                                   \
  namespace isa {                                                           \
  Microkernel find_map(Op, Type);                                           \
  Microkernel find_merged_map(Op, const MergedTypes&);                      \
  Microkernel find_half_cast(Type, Type);                                   \
  Microkernel find_cast(Type, Type);                                        \
  Microkernel find_copy(int);                                               \
  Microkernel find_splat(int);                                              \
  Microkernel find_fold(Op, Term, Type, FoldAxis);                          \
  Microkernel find_scan(Op, Type, FoldAxis, bool);                          \
  Microkernel find_gather(int, Type);                                       \
  Microkernel find_scatter(Op, Type, Type);                                 \
  extern const MoveKernels kMoveKernels;                                    \
  inline constexpr Microkernels kMicrokernels{                              \
      find_map,  find_merged_map, find_cast,   find_copy,    find_splat,    \
      find_fold, find_scan,       find_gather, find_scatter, kMoveKernels}; \
  }
STRIDED_DECLARE_MICROKERNELS(avx512)
STRIDED_DECLARE_MICROKERNELS(avx2)
STRIDED_DECLARE_MICROKERNELS(neon)
STRIDED_DECLARE_MICROKERNELS(baseline)
#undef STRIDED_DECLARE_MICROKERNELS

// Those of instruction_set().
const Microkernels& microkernels();

}  // namespace strided::cpu
