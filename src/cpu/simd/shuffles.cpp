// The microkernel of MoveMethod::Shuffle.
#include <algorithm>

#include "cpu/simd/lanes.h"
#include "cpu/simd/moves.h"

namespace strided::cpu::STRIDED_ISA {
namespace {

// Steps between visits to the same lines for different vectors.
constexpr int64_t kStepsInCache = 16;
// With many windows, this many vectors share one read of a window's picks.
constexpr int kVectors = 4;
// Of one window at one step, as the prefetcher counts work.
constexpr int64_t kWindowWork = 64;

// Each struct builds the vectors of kSteps steps in one register. at(i) is the address at step i.
template <typename Lanes>
struct LaneShuffler {
  using Raw = typename Lanes::Raw;
  using Picks = Raw;
  static constexpr int kSteps = Lanes::kLanes;

  LaneShuffler(const Move&, const MoveCall&) {}
  static STRIDED_INLINE Raw read_picks(In picks) {
    return read_lanes<Lanes>([=](int) STRIDED_INLINE_LAMBDA { return picks; });
  }
  static STRIDED_INLINE Raw start(auto at, Raw picks) {
    return Lanes::pick(read_lanes<Lanes>(at), picks);
  }
  static STRIDED_INLINE Raw add(Raw bytes, auto at, Raw picks) { return bytes | start(at, picks); }
  static STRIDED_INLINE void write(auto at, Raw bytes) { Lanes::write(at, bytes); }
};

#ifdef __AVX512F__
// Some processors with AVX-512 lack vpermb (VBMI), so the compiler must not know of it.
struct LineShuffler {
  using Raw = __m512i;
  struct Picks {
    Raw places;
    __mmask64 taken;
  };
  static constexpr int kSteps = 1;
  ByteMask read_mask;
  ByteMask write_mask;
  bool streams;

  LineShuffler(const Move& move, const MoveCall& call)
      : read_mask(first_bytes(move.read_bytes)),
        write_mask(first_bytes(move.written_bytes)),
        streams(call.stream != nullptr && reinterpret_cast<uintptr_t>(call.to) % kLineBytes == 0) {}
  static STRIDED_INLINE Picks read_picks(In picks) {
    const auto places = load<Raw>(picks);
    return {places, _mm512_test_epi8_mask(places, _mm512_set1_epi8(Window::kTaken))};
  }
  static STRIDED_INLINE Raw pick(Raw window, const Picks& picks) {
    Raw bytes;
    asm("vpermb %2, %1, %0" : "=v"(bytes) : "v"(picks.places), "v"(window));
    return bytes;
  }
  static STRIDED_INLINE Raw merge(Raw bytes, Raw window, const Picks& picks) {
    asm("vpermb %2, %1, %0%{%3%}"
        : "+v"(bytes)
        : "v"(picks.places), "v"(window), "Yk"(picks.taken));
    return bytes;
  }
  STRIDED_INLINE Raw start(auto at, const Picks& picks) const {
    return pick(load_part<Raw>(at(0), read_mask), picks);
  }
  static STRIDED_INLINE Raw add(Raw bytes, auto at, const Picks& picks) {
    return merge(bytes, load<Raw>(at(0)), picks);
  }
  STRIDED_INLINE void write(auto at, Raw bytes) const {
    if (streams) return _mm512_stream_si512(reinterpret_cast<Raw*>(at(0)), bytes);
    store_part(at(0), bytes, write_mask);
  }
};

// Reads each window once, for all vectors.
template <int kCount>
void shuffle_shared_windows(const Move& move, const MoveCall& call) {
  const auto [extent, stride] = move.inner;
  const auto* const all_picks = reinterpret_cast<In>(move.picks.data());
  const LineShuffler shuffler(move, call);
  In from = call.from;
  std::byte* to = call.to;
  for (int64_t left = extent; left > 0; left -= kStepsInCache) {
    const int64_t steps = std::min(left, kStepsInCache);
    call.prefetcher.advance(steps * kCount * kWindowWork);
    LineShuffler::Picks picks[kCount][kCount];
    Offsets offsets[kCount];
    for (int i = 0; i < kCount; ++i) {
      offsets[i] = {move.windows[i].offset.from, move.windows[i * kCount].offset.to};
      for (int j = 0; j < kCount; ++j)
        picks[i][j] = LineShuffler::read_picks(all_picks + (i * kCount + j) * kLineBytes);
    }
    for (int64_t step = 0; step < steps; ++step, from += stride.from, to += stride.to) {
      __m512i windows[kCount];
      for (int i = 0; i < kCount; ++i) windows[i] = load<__m512i>(from + offsets[i].from);
#pragma GCC unroll 4
      for (int i = 0; i < kCount; ++i) {
        __m512i bytes = LineShuffler::pick(windows[0], picks[i][0]);
        for (int j = 1; j < kCount; ++j)
          bytes = LineShuffler::merge(bytes, windows[j], picks[i][j]);
        shuffler.write([&](int) STRIDED_INLINE_LAMBDA { return to + offsets[i].to; }, bytes);
      }
    }
  }
}
#endif

STRIDED_INLINE auto steps_from(auto* first, int64_t distance) {
  return [=](int i) STRIDED_INLINE_LAMBDA { return first + i * distance; };
}

// Builds one vector of the pattern at several steps, then the next.
template <typename Shuffler, int kWindows>
void shuffle_few_windows(const Move& move, const MoveCall& call) {
  constexpr int kSteps = Shuffler::kSteps;
  const Shuffler shuffler(move, call);
  const int64_t extent = move.inner.extent;
  const Offsets stride = move.inner.stride;
  const Window* const end = move.windows.data() + move.windows.size();
  for (int64_t next = 0, count = 0; next < extent; next += count * kSteps) {
    // The last register overlaps the one before it.
    const int64_t step = std::min(next, extent - kSteps);
    count = std::min((extent - step) / kSteps, kStepsInCache);
    for (const Window* windows = move.windows.data(); windows != end; windows += kWindows) {
      call.prefetcher.advance(count * kWindows * kWindowWork);
      typename Shuffler::Picks picks[kWindows];
      int64_t offsets[kWindows];
      for (int i = 0; i < kWindows; ++i) {
        picks[i] = Shuffler::read_picks(reinterpret_cast<In>(move.picks.data()) + windows[i].picks);
        offsets[i] = windows[i].offset.from;
      }
      In from = call.from + step * stride.from;
      std::byte* to = call.to + step * stride.to + windows[0].offset.to;
      for (int64_t left = count; left > 0;
           --left, from += kSteps * stride.from, to += kSteps * stride.to) {
        auto bytes = shuffler.start(steps_from(from + offsets[0], stride.from), picks[0]);
        for (int i = 1; i < kWindows; ++i)
          bytes = shuffler.add(bytes, steps_from(from + offsets[i], stride.from), picks[i]);
        shuffler.write(steps_from(to, stride.to), bytes);
      }
    }
  }
}

// Takes steps a few at a time. The last few overlap the ones before them.
template <typename Shuffler, int kCount>
void shuffle_many_windows(const Move& move, const MoveCall& call) {
  constexpr int kSteps = kCount * Shuffler::kSteps;
  const Shuffler shuffler(move, call);
  const int64_t extent = move.inner.extent;
  const Offsets stride = move.inner.stride;
  const Window* const windows = move.windows.data();
  const Window* const end = windows + move.windows.size();
  const int count = move.windows_per_vector;
  const auto* const picks = reinterpret_cast<In>(move.picks.data());
  const int64_t work = (end - windows) * kCount * kWindowWork;
  const auto steps_of = [](auto* first, int64_t distance, int vector) STRIDED_INLINE_LAMBDA {
    return steps_from(first + vector * Shuffler::kSteps * distance, distance);
  };
  for (int64_t next = 0; next < extent; next += kSteps) {
    call.prefetcher.advance(work);
    const int64_t step = std::min(next, extent - kSteps);
    const In from = call.from + step * stride.from;
    std::byte* const to = call.to + step * stride.to;
    for (const Window* first = windows; first != end; first += count) {
      typename Shuffler::Raw vectors[kCount];
      auto chosen = Shuffler::read_picks(picks + first->picks);
#pragma GCC unroll 4
      for (int i = 0; i < kCount; ++i)
        vectors[i] = shuffler.start(steps_of(from + first->offset.from, stride.from, i), chosen);
      for (const Window* window = first + 1; window != first + count; ++window) {
        chosen = Shuffler::read_picks(picks + window->picks);
#pragma GCC unroll 4
        for (int i = 0; i < kCount; ++i)
          vectors[i] = shuffler.add(vectors[i],
                                    steps_of(from + window->offset.from, stride.from, i), chosen);
      }
      std::byte* const target = to + first->offset.to;
#pragma GCC unroll 4
      for (int i = 0; i < kCount; ++i) shuffler.write(steps_of(target, stride.to, i), vectors[i]);
    }
  }
}

// `Single` takes one step in a register.
template <typename Shuffler, typename Single>
void shuffle_with(const Move& move, const MoveCall& call) {
  if (move.inner.extent < kVectors * Shuffler::kSteps)
    return shuffle_many_windows<Single, 1>(move, call);
  constexpr std::array<void (*)(const Move&, const MoveCall&), 1 + Move::kMaxHeldWindows>
      kByWindows{shuffle_many_windows<Shuffler, kVectors>, shuffle_few_windows<Shuffler, 1>,
                 shuffle_few_windows<Shuffler, 2>, shuffle_few_windows<Shuffler, 3>,
                 shuffle_few_windows<Shuffler, 4>};
  kByWindows[move.windows_per_vector <= Move::kMaxHeldWindows ? move.windows_per_vector : 0](move,
                                                                                             call);
}

}  // namespace

int64_t shuffle_bytes() {
#ifdef __AVX512F__
  if (__builtin_cpu_supports("avx512vbmi")) return kLineBytes;
#endif
  return kIsBaseline ? 0 : kLaneBytes;  // SSE2 has no byte shuffle
}

void shuffle([[maybe_unused]] const Move& move, [[maybe_unused]] const MoveCall& call) {
#ifdef __AVX512F__
  if (move.shares_windows) {
    constexpr std::array kFromTwo{shuffle_shared_windows<2>, shuffle_shared_windows<3>,
                                  shuffle_shared_windows<4>};
    return kFromTwo[move.windows_per_vector - 2](move, call);
  }
  if (move.vector_bytes == kLineBytes) return shuffle_with<LineShuffler, LineShuffler>(move, call);
#endif
#if defined(__AVX2__) || defined(__aarch64__)
  shuffle_with<LaneShuffler<TwoLanes>, LaneShuffler<OneLane>>(move, call);
#endif
}

}  // namespace strided::cpu::STRIDED_ISA
