#include "fuse/long_scans.h"

#include <algorithm>
#include <bit>

#include "host/stock_ops.h"
#include "host/streams.h"
#include "mlx/ops.h"

namespace strided {
namespace {

// With fewer rows, much of the device has nothing to do.
constexpr size_t kBusyRowsOnGpu = 2048;
constexpr size_t kBusyRowsOnCpu = 4;
// A shorter row is done before the pieces' further kernels would be.
constexpr int kMinLengthOnGpu = 1 << 14;
constexpr int kMinLengthOnCpu = 1 << 20;
// A threadgroup would take too long over a longer one for Metal's watchdog.
constexpr int kMaxLengthOnGpu = 1 << 18;
constexpr size_t kWantedPieces = 8192;
constexpr size_t kShortestPiece = 1024;
constexpr size_t kLongestPiece = 8192;

int axis_of(const mx::array& scan) { return std::get<1>(as<mx::Scan>(scan).state()); }

}  // namespace

bool has_long_rows(const mx::array& scan) {
  const int length = scan.shape(axis_of(scan));
  const Op op = look_up(scan.primitive())->op;
  // float64 keeps the order of terms that round.
  if (scan.size() == 0 || (scan.dtype() == mx::float64 && op != Op::Maximum && op != Op::Minimum))
    return false;
  const size_t rows = scan.size() / length;
  if (!uses_gpu(scan.primitive().stream()))
    return rows < kBusyRowsOnCpu && length >= kMinLengthOnCpu;
  return length > kMaxLengthOnGpu || (rows < kBusyRowsOnGpu && length >= kMinLengthOnGpu);
}

mx::array in_short_rows(const mx::array& scan) {
  const mx::Stream s = scan.primitive().stream();
  const auto [type, axis, reverse, inclusive] = as<mx::Scan>(scan).state();
  const Op op = look_up(scan.primitive())->op;
  const mx::Dtype dtype = is_half(to_dtype(scan.dtype()).type) ? mx::float32 : scan.dtype();
  const int length = scan.shape(axis);
  const auto piece = static_cast<int>(
      std::clamp(std::bit_floor(scan.size() / kWantedPieces), kShortestPiece, kLongestPiece));
  const int pieces = length / piece;
  const auto between = [&, axis = axis](const mx::array& array, int start, int stop) {
    mx::Shape starts(array.ndim(), 0);
    mx::Shape stops = array.shape();
    starts[axis] = start;
    stops[axis] = stop;
    return mx::slice(array, starts, stops, s);
  };
  // Each use has its own, since a shared one would be stored.
  const auto rows = [&, axis = axis](bool of_rest) {
    const mx::array items =
        between(scan.inputs()[0], of_rest ? pieces * piece : 0, of_rest ? length : pieces * piece);
    return mx::unflatten(mx::astype(items, dtype, s), axis, {of_rest ? 1 : pieces, -1}, s);
  };
  const bool has_rest = length % piece != 0;

  Arrays totals;
  for (int i = 0; i < (has_rest ? 2 : 1); ++i)
    totals.push_back(mx::astype(fold(op, rows(i == 1), {axis + 1}, s), dtype, s));
  const mx::array before =
      strided::scan(op, mx::concatenate(totals, axis, s), axis, reverse, false, s);
  Arrays parts;
  for (int i = 0; i < (has_rest ? 2 : 1); ++i) {
    const mx::array own = strided::scan(op, rows(i == 1), axis + 1, reverse, inclusive, s);
    const mx::array joined = apply(op, {between(before, i * pieces, pieces + i), own}, s);
    parts.push_back(mx::flatten(joined, axis, axis + 1, s));
  }
  return mx::concatenate(parts, axis, s);
}

}  // namespace strided
