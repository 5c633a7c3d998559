// Launches metal/product.h: one matrix product, folded along its rows or stored.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "mlx/array.h"
#include "mlx/stream.h"

namespace strided::matmul {

namespace mx = mlx::core;

enum class Fold : uint8_t { None, Sum, Max, Min, ArgMax, ArgMin, LogSumExp };
inline constexpr std::array kFoldNames{"items",  "sum",    "max",      "min",
                                       "argmax", "argmin", "logsumexp"};

// What replaces an item x: scale * exp(x - target), or scale * (x == target).
enum class Weight : uint8_t { None, Exp, Equal };
inline constexpr std::array kWeightNames{"none", "exp", "equal"};

// A stack of matrices inside an array's buffer. Without an array, the operand is not given.
struct Matrices {
  const mx::array* array = nullptr;
  int64_t offset_bytes = 0;
  std::vector<int64_t> stride_bytes;
  // Earlier kernels write it and later ones write it again, so all must run in turn.
  bool reused = false;

  // An axis of extent 1 is broadcast.
  static Matrices of(const mx::array& array);
  [[nodiscard]] Matrices from(const mx::Shape& start) const;
  [[nodiscard]] Matrices transposed() const;
};

// weight(a @ b + bias). It has no empty axis.
struct Product {
  mx::Shape shape;
  int inner;
  Matrices a, b, bias, target, scale;
  Weight weight = Weight::None;
};

void store_product(const Product& product, const Matrices& out, const mx::Stream& stream);

// `out` is dense, with one float32 or uint32 for each row, or two for LogSumExp.
void fold_product(const Product& product, Fold fold, const mx::array& out,
                  const mx::Stream& stream);

// Stores `whole` times the transpose of its b, summed to the shape of `out`.
void store_gradient(const Product& whole, const mx::array& out, const mx::Stream& stream);

}  // namespace strided::matmul
