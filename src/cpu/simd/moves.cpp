// The microkernels that copy. They know item sizes, not types.
#include <algorithm>
#include <utility>

#include "cpu/simd/moves.h"
#include "cpu/simd/stream.h"

namespace strided::cpu::STRIDED_ISA {
namespace {

// Work between two reports to the prefetcher.
constexpr int64_t kSliceWork = 4096;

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
STRIDED_INLINE void copy_long(std::byte* to, In from, int64_t size) {
  for (int64_t done = 0; done < size - kLineBytes; done += kLineBytes)
    copy_line(to + done, from + done);
  copy_line(to + size - kLineBytes, from + size - kLineBytes);
}

// Calls `visit` with the cheapest way to copy `size` bytes.
template <typename Visit>
STRIDED_INLINE void with_copier(int64_t size, Visit visit) {
  const auto short_sizes = [&]<int kBytes>() STRIDED_INLINE_LAMBDA {
    if (size == kBytes) return visit([](std::byte* to, In from) { copy_fixed<kBytes>(to, from); });
    if constexpr (kCanMask) {
      using Raw = Vector<long long, std::max<int>(2 * kBytes, kLaneBytes)>;
      visit([part = first_bytes(size)](std::byte* to, In from) {
        store_part(to, load_part<Raw>(from, part), part);
      });
    } else {
      visit([=](std::byte* to, In from) { copy_ends<kBytes>(to, from, size); });
    }
  };
  if (size == 1) return visit([](std::byte* to, In from) { *to = *from; });
  if (size < 4) return short_sizes.template operator()<2>();
  if (size < 8) return short_sizes.template operator()<4>();
  if (size < 16) return short_sizes.template operator()<8>();
  if (size < 32) return short_sizes.template operator()<16>();
  if (size < 64) return short_sizes.template operator()<32>();
  visit([=](std::byte* to, In from) { copy_long(to, from, size); });
}

template <typename Copy>
[[gnu::noinline]] void for_each_unit(const Move& move, const MoveCall& call, Copy copy) {
  const auto [extent, stride] = move.inner;
  const Offsets* table = move.table.data();
  const auto entries = static_cast<int64_t>(move.table.size());
  const int64_t work = entries * std::max(move.unit_bytes, kLineBytes);
  const int64_t slice = ceil_div(kSliceWork, work);
  std::byte* to = call.to;
  In from = call.from;
  for (int64_t left = extent; left > 0; left -= slice) {
    const int64_t steps = std::min(left, slice);
    if (call.stream == nullptr) call.prefetcher.advance(steps * work);
    if (entries == 1) {
#pragma GCC unroll 4
      for (int64_t step = 0; step < steps; ++step, to += stride.to, from += stride.from)
        copy(to, from);
      continue;
    }
    for (int64_t step = 0; step < steps; ++step, to += stride.to, from += stride.from) {
      for (int64_t i = 0; i < entries; ++i) copy(to + table[i].to, from + table[i].from);
    }
  }
}

void copy_units(const Move& move, const MoveCall& call) {
  const int64_t size = move.unit_bytes;
  if (Stream* stream = call.stream; stream != nullptr && size >= kLineBytes) {
    return for_each_unit(move, call, [&, size](std::byte* to, In from) {
      stream_run(*stream, call.prefetcher, to, from, size);
    });
  }
  with_copier(size, [&](auto copy) { for_each_unit(move, call, copy); });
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

void run_move(const Move& move, const MoveCall& call) {
  if (move.method == MoveMethod::Units) return copy_units(move, call);
  if (move.method == MoveMethod::Transpose) return transpose(move, call);
  if (move.method == MoveMethod::Fill) return fill_units(move, call);
  shuffle(move, call);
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

void copy_lines(const View& to, const View& from, int64_t lines, int64_t bytes,
                Prefetcher& prefetcher, Stream* stream) {
  if (to.line_bytes == bytes && from.line_bytes == bytes) bytes *= std::exchange(lines, 1);
  const auto each_line = [&](auto copy) STRIDED_INLINE_LAMBDA {
    for (int64_t line = 0; line < lines; ++line) {
      copy(to.data + line * to.line_bytes, from.data + line * from.line_bytes);
    }
  };
  if (stream != nullptr && bytes >= kLineBytes) {
    return each_line(
        [&](std::byte* run, In source) { stream_run(*stream, prefetcher, run, source, bytes); });
  }
  prefetcher.advance(lines * bytes);
  with_copier(bytes, each_line);
}

}  // namespace

const MoveKernels kMoveKernels{shuffle_bytes, kCanMask,   kCanStream,   run_move,
                               count,         copy_lines, finish_stream};

}  // namespace strided::cpu::STRIDED_ISA
