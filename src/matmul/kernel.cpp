#include "matmul/kernel.h"

#include <algorithm>
#include <array>
#include <functional>
#include <numeric>
#include <sstream>
#include <stdexcept>

#include "gpu/pipelines.h"
#include "gpu/source.h"
#include "host/releases.h"
#include "runtime/device.h"

namespace strided::matmul {
namespace {

using gpu::kSimdWidth;

// In the order of the kernel's slots: a, b, bias, target, scale and the output.
constexpr int kOutSlot = 5;
using Operands = std::array<const Matrices*, kOutSlot + 1>;

constexpr int kWarpColumns = 64;
// A fold's groups, for each that keeps the device busy. Fewer leave it idle at the end, and more
// leave more partial results.
constexpr int kFoldGroupsForEachBusyOne = 2;

// Of folding or storing one item, beside its multiplications.
constexpr double kFinishWork = 32;

struct WarpLayout {
  int warp_rows = 32;
  int warps_down = 4;
  int warps_across = 2;

  [[nodiscard]] int rows() const { return warp_rows * warps_down; }
  [[nodiscard]] int columns() const { return kWarpColumns * warps_across; }
  [[nodiscard]] int threads() const { return kSimdWidth * warps_down * warps_across; }
  // As kStageQuads in metal/product.h.
  [[nodiscard]] int stage_bytes() const { return 64 * (rows() + columns()); }
};

// On an H100, logsumexp is 4 to 9% faster this way, and max 12% slower
// (benchmarks/matmul_reduce.py).
constexpr WarpLayout kTallWarps{64, 2, 2};

struct Built {
  gpu::Pipeline pipeline;
  WarpLayout warps;
  gpu::DeviceLimits limits;
};

Operands operands_of(const Product& product, const Matrices& out) {
  return {&product.a, &product.b, &product.bias, &product.target, &product.scale, &out};
}

void declare_operand(std::ostream& text, int slot, const Matrices& operand, int inner) {
  const bool given = operand.array != nullptr;
  const mx::Dtype dtype = given ? operand.array->dtype() : mx::float32;
  const std::vector<int64_t> strides = given ? operand.stride_bytes : std::vector<int64_t>(2);
  const int64_t down = strides.end()[-2];
  const int64_t across = strides.back();
  const auto [inward, outward] = slot == 0 ? std::pair(across, down) : std::pair(down, across);
  const bool runs_inward = slot < 2 && (outward == 0 || std::abs(inward) < std::abs(outward));
  const int64_t address = given ? gpu::skew_of(*operand.array) + operand.offset_bytes : 0;
  const int64_t quad_bytes = int64_t{4} * dtype.size();
  const auto splits_quads = [&](int64_t bytes) { return bytes % quad_bytes != 0; };
  const bool whole_quads = runs_inward && inward == dtype.size() && inner % 4 == 0 &&
                           !splits_quads(address) &&
                           std::ranges::count_if(strides, splits_quads) == 1;
  text << "#define ACCESS_" << slot << (operand.reused || slot == kOutSlot ? "\n" : " const\n");
  text << "template <> struct Operand<" << slot << "> { enum { kIsGiven = " << given
       << ", kIsHalf = " << (dtype.size() == 2) << ", kIsBrain = " << (dtype == mx::bfloat16)
       << ", kIsMisaligned = " << (address % dtype.size() != 0)
       << ", kHasRows = " << (slot < 2 || down != 0)
       << ", kHasColumns = " << (slot < 2 || across != 0) << ", kRunsInward = " << runs_inward
       << ", kHasWholeQuads = " << whole_quads << " }; };\n";
}

std::string declarations(const Product& product, Fold fold, const Matrices& out,
                         const WarpLayout& warps, bool joins, const gpu::DeviceLimits& limits) {
  std::ostringstream text;
  // TF32 holds every value of a half type.
  const auto is_half = [](const Matrices& m) { return m.array && m.array->itemsize() == 2; };
  if (allows_tf32() || (is_half(product.a) && is_half(product.b))) {
    text << "#ifdef DIALECT_HAS_TF32\n#define MULTIPLIES_BLOCKS\n#endif\n";
  }
  text << "typedef long Index;\nenum { kOperands = " << std::tuple_size_v<Operands> << ", kAxes = "
       << product.shape.size() << ", kBatchAxes = kAxes - 2, kBatchSlots = kAxes - 1"
       << ", kWarpRows = " << warps.warp_rows << ", kWarpsDown = " << warps.warps_down
       << ", kWarpsAcross = " << warps.warps_across
       << ", kStages = " << (2 * warps.stage_bytes() <= limits.threadgroup_bytes ? 2 : 1)
       << ", kJoins = " << joins << ", kFolds = " << (fold != Fold::None)
       << ", kSums = " << (fold == Fold::Sum) << ", kSumsExps = " << (fold == Fold::LogSumExp)
       << ", kLocates = " << (fold == Fold::ArgMax || fold == Fold::ArgMin)
       << ", kNegates = " << (fold == Fold::Min || fold == Fold::ArgMin)
       << ", kWeighsByExp = " << (product.weight == Weight::Exp)
       << " };\ntemplate <int I> struct Operand;\n";
  int slot = 0;
  for (const Matrices* operand : operands_of(product, out)) {
    declare_operand(text, slot++, *operand, product.inner);
  }
  return text.str();
}

gpu::Source source(const std::string& declared, std::string name, const gpu::Dialect& dialect) {
  // With 32 rows in a SIMD group, a thread gets 128 registers; with 64, it gets all 255.
  gpu::EntryPoint entry{.name = std::move(name),
                        .launch_bounds = "kThreads, 16384 / kWarpRows / kThreads",
                        .storage_quads = "kJoins ? 1 : kStages * kStageQuads",
                        .body = R"(  if (kJoins) {
    join_partials(args, a, out, args.first.x + group.x, place.x);
  } else {
    run_tiles(args, a, b, Terms{bias, target, scale}, out, uint(args.first.x) + group.x,
              args.first.y + group.y, place.x, storage);
  }
)"};
  for (const char* buffer : {"a", "b", "bias", "target", "scale", "out"})
    entry.buffers.push_back("ACCESS_" + std::to_string(entry.buffers.size()) + " device uchar* " +
                            buffer);
  return {entry.name, declared + R"(#define PRODUCT_RECORDS
#include "arguments.h"
#include "product.h"
#include "product_folds.h"
)" + entry.text(dialect)};
}

// A pipeline that needs many registers may allow fewer threads than the device does.
Built build_for(const Product& product, Fold fold, const Matrices& out, bool joins,
                const mx::Stream& stream) {
  const gpu::Device device = device_for(stream);
  const std::string name = std::string(joins ? "strided_join_" : "strided_product_") +
                           kFoldNames[static_cast<int>(fold)];
  const bool is_tall = fold == Fold::LogSumExp && device.dialect.has_many_registers;
  for (WarpLayout warps = is_tall ? kTallWarps : WarpLayout{};;
       (warps.warps_down > 1 ? warps.warps_down : warps.warps_across) /= 2) {
    if (warps.threads() > device.limits.max_threads) continue;
    const std::string declared = declarations(product, fold, out, warps, joins, device.limits);
    const gpu::Pipeline pipeline =
        gpu::pipelines_for({source(declared, name, device.dialect)}, device)[0];
    if (warps.threads() <= pipeline.max_threads) return {pipeline, warps, device.limits};
    if (warps.threads() == kSimdWidth) throw gpu::too_few_threads();
  }
}

struct Dealt {
  gpu::args::ProductArguments arguments;
  gpu::GroupGrid grid;
};

void launch(const Built& built, const Product& product, const Matrices& out, Dealt dealt,
            const mx::Stream& stream) {
  gpu::args::ProductArguments& arguments = dealt.arguments;
  arguments.batch = {0};
  arguments.batch.insert(arguments.batch.end(), product.shape.begin(), product.shape.end() - 2);
  std::vector<gpu::BufferBinding> bindings;
  for (const Matrices* operand : operands_of(product, out)) {
    const Matrices& bound = operand->array ? *operand : product.a;  // a slot needs a buffer
    bindings.push_back({bound.array, bound.offset_bytes, operand == &out || operand->reused});
    arguments.strides.push_back(
        {operand->array ? operand->stride_bytes : Dims(product.shape.size())});
  }
  gpu::args::Packed packed(arguments);
  encode_grid(built.pipeline, bindings, std::as_writable_bytes(std::span(packed.words)),
              sizeof(gpu::args::Index), {dealt.grid, built.limits}, stream);
}

// Each group takes a run of tiles along a row. The grid's y counts matrices.
Dealt deal_tiles(const Product& product, const Built& built) {
  const WarpLayout& warps = built.warps;
  const int64_t rows = product.shape.end()[-2];
  const int64_t matrices = std::accumulate(product.shape.begin(), product.shape.end() - 2,
                                           int64_t{1}, std::multiplies());
  const int64_t down = ceil_div(rows, warps.rows());
  const int64_t across = ceil_div(product.shape.back(), warps.columns());
  const int64_t wanted = kFoldGroupsForEachBusyOne * built.limits.busy_groups;
  const double tile_work =
      static_cast<double>(warps.rows() * warps.columns()) * (kFinishWork + product.inner);
  const int64_t share = std::min(across, ceil_div(matrices * down * across, wanted));
  const int64_t splits = ceil_div(across, share);
  const auto most = static_cast<int64_t>(std::max(1.0, built.limits.max_group_work() / tile_work));
  const int64_t each = ceil_div(share, ceil_div(share, most));
  return {{.rows = rows,
           .columns = product.shape.back(),
           .inner = product.inner,
           .tiles_per_group = each,
           .splits = splits},
          {{down * splits, matrices}, {warps.threads(), 1}, tile_work * static_cast<double>(each)}};
}

// A group may not work for long. So long rows take several launches, which share their partial
// results.
void launch_along_rows(const Built& built, const Product& product, const Matrices& out, Dealt dealt,
                       const mx::Stream& stream) {
  gpu::args::ProductArguments& arguments = dealt.arguments;
  const int64_t width = arguments.splits * arguments.tiles_per_group * built.warps.columns();
  for (; arguments.first_column < arguments.columns; arguments.first_column += width)
    launch(built, product, out, dealt, stream);
}

}  // namespace

Matrices Matrices::of(const mx::array& array) {
  Matrices matrices{&array, array.offset(), {}};
  for (size_t axis = 0; axis < array.ndim(); ++axis) {
    const auto item_bytes = static_cast<int64_t>(array.itemsize());
    matrices.stride_bytes.push_back(array.shape()[axis] == 1 ? 0
                                                             : array.strides()[axis] * item_bytes);
  }
  return matrices;
}

Matrices Matrices::from(const mx::Shape& start) const {
  Matrices rest = *this;
  rest.offset_bytes =
      std::inner_product(stride_bytes.begin(), stride_bytes.end(), start.begin(), offset_bytes);
  return rest;
}

Matrices Matrices::transposed() const {
  Matrices other = *this;
  std::swap(other.stride_bytes.end()[-2], other.stride_bytes.back());
  return other;
}

void store_product(const Product& product, const Matrices& out, const mx::Stream& stream) {
  const Built built = build_for(product, Fold::None, out, false, stream);
  launch_along_rows(built, product, out, deal_tiles(product, built), stream);
}

void fold_product(const Product& product, Fold fold, const mx::array& out,
                  const mx::Stream& stream) {
  // The kernel's text needs only the kind of strides that the partial results will have.
  const Built built = build_for(product, fold, {&out, 0, {1, 1}}, false, stream);
  const Dealt tiles = deal_tiles(product, built);
  mx::Shape shape = product.shape;
  shape.back() = static_cast<int>(tiles.arguments.splits) * built.warps.warps_across;
  mx::array partials(shape, mx::uint64, nullptr, {});
  gpu::allocate(partials, stream);
  launch_along_rows(built, product, Matrices::of(partials), tiles, stream);

  const Product rows{{1, 1}, 1, {&partials, 0, {0, 0}}};
  const Matrices result{&out, 0, {0, 0}};
  const Built joiner = build_for(rows, fold, result, true, stream);
  const auto count = static_cast<int64_t>(out.size()) / out.shape(-1);
  const int rows_in_group = joiner.warps.threads() / kSimdWidth;
  const gpu::GroupGrid grid{{ceil_div(count, rows_in_group), 1},
                            {joiner.warps.threads(), 1},
                            kFinishWork * rows_in_group * std::max(shape.back(), kSimdWidth)};
  launch(joiner, rows, result, {{.rows = count, .columns = shape.back()}, grid}, stream);
  gpu::keep_alive(partials, stream);
}

}  // namespace strided::matmul
