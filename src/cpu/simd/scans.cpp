// The microkernels of scans.
#include <algorithm>
#include <utility>

#include "cpu/simd/arithmetic.h"
#include "cpu/simd/chunks.h"

namespace strided::cpu::STRIDED_ISA {
namespace {

// float64 has no wider total to hide another order, in which a total could overflow or step back.
template <typename Arithmetic, typename T>
constexpr bool kKeepsOrder =
    std::is_same_v<Arithmetic, ops::LogAddExp> ||
    (std::is_same_v<T, double> &&
     (std::is_same_v<Arithmetic, ops::Add> || std::is_same_v<Arithmetic, ops::Multiply>));

// Each step waits for the one before. So runs are scanned by themselves, and then moved along.
template <typename Arithmetic, typename T, typename Total, bool kExclusive>
STRIDED_INLINE Total scan_runs(const Chunks& at, int64_t count, Total total) {
  constexpr int kRun = kKeepsOrder<Arithmetic, T> ? 1 : 4;
  const auto scan_run = [&]<int kCount>(int64_t first) STRIDED_INLINE_LAMBDA {
    const Total start = total;
    Total own{};
    for (int i = 0; i < kCount; ++i) {
      const auto term = static_cast<Total>(load<T>(at.a, first + i));
      own = i == 0 ? term : Arithmetic::apply(own, term);
      const Total before = std::exchange(total, Arithmetic::apply(start, own));
      store(at.out, first + i, static_cast<T>(kExclusive ? before : total));
    }
  };
  int64_t done = 0;
  for (; done + kRun <= count; done += kRun) scan_run.template operator()<kRun>(done);
  for (; done < count; ++done) scan_run.template operator()<1>(done);
  return total;
}

// Each lane joins the one before it, then the one two before, and so on.
template <typename Arithmetic, size_t kBy, typename Lanes, size_t... kLane>
STRIDED_INLINE Lanes scan_lanes(Lanes items, std::index_sequence<kLane...> each) {
  constexpr size_t kLanes = sizeof...(kLane);
  if constexpr (kBy < kLanes) {
    const Lanes earlier = __builtin_shufflevector(items, items, ((kLane - kBy) % kLanes)...);
    const Lanes joined = Arithmetic::apply(earlier, items);
    return scan_lanes<Arithmetic, 2 * kBy>(
        __builtin_shufflevector(items, joined, (kLane < kBy ? kLane : kLanes + kLane)...), each);
  } else {
    return items;
  }
}

// As scan_runs, with a vector for a run.
template <typename Arithmetic, typename T, typename Total, bool kExclusive, size_t... kLane>
STRIDED_INLINE Total scan_vectors(const Chunks& at, int64_t count, Total total,
                                  std::index_sequence<kLane...> each) {
  constexpr int64_t kLanes = sizeof...(kLane);
  using Items = Vector<T, kLanes * sizeof(T)>;
  using Totals = Vector<Total, kVectorBytes>;
  Totals start{(static_cast<void>(kLane), total)...};
  Totals after = start;
  for (int64_t i = 0; i * kLanes < count; ++i) {
    const Totals own =
        scan_lanes<Arithmetic, 1>(__builtin_convertvector(load<Items>(at.a, i), Totals), each);
    after = Arithmetic::apply(start, own);
    const Totals before = __builtin_shufflevector(start, after, (kLanes - 1 + kLane)...);
    store(at.out, i, __builtin_convertvector(kExclusive ? before : after, Items));
    start =
        Arithmetic::apply(start, __builtin_shufflevector(own, own, (kLanes - 1 + 0 * kLane)...));
  }
  return count % kLanes == 0 ? start[0] : after[count % kLanes - 1];
}

// A product of a vector of floats could leave even float64's range.
template <typename Arithmetic, typename T>
constexpr bool kScansVectors =
    !kKeepsOrder<Arithmetic, T> && !std::is_same_v<Arithmetic, ops::ComplexMultiply> &&
    (!std::is_same_v<Arithmetic, ops::Multiply> || std::is_integral_v<T>);

template <typename Arithmetic, typename T, typename Total, bool kExclusive>
void scan_columns(const View* views, const Args& args, int64_t lines, int64_t width) {
  const View& totals = views[args.in[1]];
  Cursors cursors(views, args, width);
  for (int64_t line = 0; line < lines; ++line, cursors.end_line()) {
    std::byte* const kept = totals.data + line * totals.line_bytes;
    auto total = load<Total>(kept, 0);
    for (int64_t left = width; left > 0; left -= kChunkItems) {
      const Chunks at = cursors.next();
      const int64_t count = std::min(left, kChunkItems);
      if constexpr (kScansVectors<Arithmetic, T>) {
        total = scan_vectors<Arithmetic, T, Total, kExclusive>(
            at, count, total, std::make_index_sequence<kVectorBytes / sizeof(Total)>());
      } else {
        total = scan_runs<Arithmetic, T, Total, kExclusive>(at, count, total);
      }
      cursors.finish<sizeof(T)>(at);
    }
    store(kept, 0, total);
  }
}

template <typename Arithmetic, typename T, typename Total, bool kExclusive>
void scan_lines(const View* views, const Args& args, int64_t lines, int64_t width) {
  for_each_chunk<sizeof(T)>(views, args, lines, width, [](const Chunks& at) STRIDED_INLINE_LAMBDA {
    auto* const totals = const_cast<std::byte*>(at.b);
    STRIDED_INDEPENDENT
    for (int64_t i = 0; i < kChunkItems; ++i) {
      const auto before = load<Total>(totals, i);
      const Total after = Arithmetic::apply(before, static_cast<Total>(load<T>(at.a, i)));
      store(totals, i, after);
      store(at.out, i, static_cast<T>(kExclusive ? before : after));
    }
  });
}

template <typename Arithmetic, typename T, typename Total>
Microkernel scan_along(FoldAxis axis, bool exclusive) {
  if (axis == FoldAxis::Lines)
    return exclusive ? scan_lines<Arithmetic, T, Total, true>
                     : scan_lines<Arithmetic, T, Total, false>;
  return exclusive ? scan_columns<Arithmetic, T, Total, true>
                   : scan_columns<Arithmetic, T, Total, false>;
}

template <typename Arithmetic, Op kOp>
Microkernel find_scan_of(Type type, FoldAxis axis, bool exclusive) {
  return with_type(type, [=]<typename T>(T) -> Microkernel {
    if constexpr (sizeof(T) < 4 || !info(kOp).has(std::is_integral_v<T> ? kIntegers : kFloats)) {
      return nullptr;
    } else if constexpr (std::is_same_v<T, float>) {
      return scan_along<Arithmetic, T,
                        std::conditional_t<scan_total(kOp, Type::F32) == Type::F64, double, float>>(
          axis, exclusive);
    } else {
      return scan_along<Arithmetic, ops::ItemOf<Arithmetic, T>, ops::ItemOf<Arithmetic, T>>(
          axis, exclusive);
    }
  });
}

}  // namespace

Microkernel find_scan(Op op, Type type, FoldAxis axis, bool exclusive) {
  if (op == Op::Add) return find_scan_of<ops::Add, Op::Add>(type, axis, exclusive);
  if (op == Op::Multiply) return find_scan_of<ops::Multiply, Op::Multiply>(type, axis, exclusive);
  if (op == Op::Maximum) return find_scan_of<ops::Maximum, Op::Maximum>(type, axis, exclusive);
  if (op == Op::Minimum) return find_scan_of<ops::Minimum, Op::Minimum>(type, axis, exclusive);
  if (op == Op::LogAddExp)
    return find_scan_of<ops::LogAddExp, Op::LogAddExp>(type, axis, exclusive);
  return scan_along<ops::ComplexMultiply, uint64_t, uint64_t>(axis, exclusive);
}

}  // namespace strided::cpu::STRIDED_ISA
