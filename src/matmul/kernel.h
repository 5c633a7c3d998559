// Launches metal/product.h: one matrix product, folded along its rows or stored.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <unordered_map>
#include <vector>

#include "gpu/device.h"
#include "mlx/array.h"
#include "mlx/stream.h"

namespace strided::matmul {

namespace mx = mlx::core;

enum class Fold : uint8_t { None, Sum, Max, Min, ArgMax, ArgMin, LogSumExp };
inline constexpr std::array kFoldNames{"items",  "sum",    "max",      "min",
                                       "argmax", "argmin", "logsumexp"};

// What replaces an item x: scale * exp(x - target), or scale * (x == target).
enum class Weight : uint8_t { None, Exp, Equal };

// The weight of each item in a fold's gradient. Such a fold gives a second value for each row: the
// sum of the weights, or for Exp its logarithm.
constexpr Weight weight_in(Fold fold) {
  if (fold == Fold::LogSumExp) return Weight::Exp;
  return fold == Fold::Max || fold == Fold::Min ? Weight::Equal : Weight::None;
}

// A stack of matrices inside an array's buffer. Without an array, the operand is not given.
struct Matrices {
  const mx::array* array = nullptr;
  int64_t offset_bytes = 0;
  std::vector<int64_t> stride_bytes;
  // Earlier kernels write it and later ones write it again, so all must run in turn.
  bool reused = false;

  // An axis of extent 1 is broadcast.
  static Matrices of(const mx::array& array);
  // Row-major from an item of `scratch` on, and reused.
  static Matrices dense(const mx::array& scratch, int64_t first_item, const mx::Shape& shape);
  [[nodiscard]] Matrices from(const mx::Shape& start) const;
  [[nodiscard]] Matrices transposed() const;
};

// weight(a @ b + bias). It has no empty axis.
struct Product {
  mx::Shape shape;
  int inner;
  Matrices a, b, bias, target, scale;
  Weight weight = Weight::None;

  [[nodiscard]] int rows() const { return shape.end()[-2]; }
  [[nodiscard]] int64_t matrices() const;
  [[nodiscard]] Product transposed() const;
  // Makes one taller matrix of those that share `b`, where their strides allow. The two results
  // have a row for each row and for each column, and need not be given.
  void merge_batch_into_rows(Matrices& by_row, const Matrices& by_column);
};

// How the SIMD groups of a threadgroup cover one tile.
struct WarpLayout {
  static constexpr int kWarpColumns = 64;
  int warp_rows = 32;
  int warps_down = 4;
  int warps_across = 2;

  [[nodiscard]] int rows() const { return warp_rows * warps_down; }
  [[nodiscard]] int columns() const { return kWarpColumns * warps_across; }
  [[nodiscard]] int threads() const { return gpu::kSimdWidth * warps_down * warps_across; }
  // As kStageQuads in metal/product.h.
  [[nodiscard]] int stage_bytes() const { return 64 * (rows() + columns()); }
};

// For the launches of one node.
class Launcher {
 public:
  explicit Launcher(const mx::Stream& stream);

  [[nodiscard]] const mx::Stream& stream() const { return stream_; }
  [[nodiscard]] const gpu::DeviceLimits& limits() const { return device_.limits; }

  void store(const Product& product, const Matrices& out);

  // The same for a product without a weight, whose inner axis is cut into at most `shares`.
  // Each has threadgroups of its own, and a float32 result in `scratch`, from `first_item` on.
  void store_by_shares(const Product& product, const Matrices& out, int shares,
                       const mx::array& scratch, int64_t first_item);

  // `out` is dense, with one float32 or uint32 for each row, or two where the fold has a weight.
  void fold(Product product, Fold fold, const mx::array& out);

 private:
  enum class Task : uint8_t { Multiply, JoinPartials, AddShares };
  struct Built {
    gpu::Pipeline pipeline;
    WarpLayout warps;
  };
  struct Dealt;

  Built build(Task task, const Product& product, Fold fold, const Matrices& out);
  [[nodiscard]] Dealt deal_tiles(const Product& product, const WarpLayout& warps,
                                 int share_length) const;
  void launch(const Built& built, const Product& product, const Matrices& out, Dealt dealt);
  void launch_along_rows(const Built& built, const Product& product, const Matrices& out,
                         Dealt dealt);

  mx::Stream stream_;
  gpu::Device device_;
  // By their declarations. Writing a whole source for each panel would outlast its kernel.
  std::unordered_map<std::string, gpu::Pipeline> pipelines_;
};

}  // namespace strided::matmul
