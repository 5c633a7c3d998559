#include "matmul/kernel.h"

#include <algorithm>
#include <array>
#include <functional>
#include <numeric>
#include <sstream>
#include <stdexcept>
#include <utility>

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

// A fold's groups, for each that keeps the device busy. Fewer leave it idle at the end, and more
// leave more partial results.
constexpr int kFoldGroupsForEachBusyOne = 2;

// Of folding or storing one item, beside its multiplications.
constexpr double kFinishWork = 32;

// On an H100, logsumexp is 4 to 9% faster this way, and max 12% slower
// (benchmarks/matmul_reduce.py).
constexpr WarpLayout kTallWarps{64, 2, 2};
// For a product whose columns one SIMD group covers.
constexpr WarpLayout kNarrowWarps{32, 8, 1};

// A share is whole steps of metal/product.h.
constexpr int kShareGrain = 16;
constexpr int64_t kMostMergedRows = 1 << 30;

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
                         const WarpLayout& warps, const gpu::DeviceLimits& limits) {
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
       << ", kFolds = " << (fold != Fold::None) << ", kSums = " << (fold == Fold::Sum)
       << ", kLocates = " << (fold == Fold::ArgMax || fold == Fold::ArgMin)
       << ", kNegates = " << (fold == Fold::Min || fold == Fold::ArgMin)
       << ", kWeighsByExp = " << (fold == Fold::LogSumExp || product.weight == Weight::Exp)
       << " };\ntemplate <int I> struct Operand;\n";
  int slot = 0;
  for (const Matrices* operand : operands_of(product, out)) {
    declare_operand(text, slot++, *operand, product.inner);
  }
  return text.str();
}

struct TaskText {
  const char* name;
  const char* storage_quads;
  const char* body;
};

// In the order of Launcher::Task.
constexpr std::array<TaskText, 3> kTaskTexts{
    {{"strided_product_", "kStages * kStageQuads",
      R"(  run_tiles(args, a, b, Terms{bias, target, scale}, out, uint(args.first.x) + group.x,
            args.first.y + group.y, place.x, storage);
)"},
     {"strided_join_", "1", "  join_partials(args, a, out, args.first.x + group.x, place.x);\n"},
     {"strided_add_shares_of_", "1",
      R"(  add_shares(args, a, bias, out, (args.first.x + group.x) * kThreads + place.x,
             args.first.y + group.y);
)"}}};

gpu::Source source(const std::string& declared, const TaskText& task, Fold fold,
                   const gpu::Dialect& dialect) {
  // With 32 rows in a SIMD group, a thread gets 128 registers; with 64, it gets all 255.
  gpu::EntryPoint entry{.name = std::string(task.name) + kFoldNames[static_cast<int>(fold)],
                        .launch_bounds = "kThreads, 16384 / kWarpRows / kThreads",
                        .storage_quads = task.storage_quads,
                        .body = task.body};
  for (const char* buffer : {"a", "b", "bias", "target", "scale", "out"})
    entry.buffers.push_back("ACCESS_" + std::to_string(entry.buffers.size()) + " device uchar* " +
                            buffer);
  return {entry.name, declared + R"(#define PRODUCT_RECORDS
#include "arguments.h"
#include "product.h"
#include "product_folds.h"
)" + entry.text(dialect)};
}

Matrices with_share_axis(Matrices matrices, int64_t stride_bytes) {
  matrices.stride_bytes.insert(matrices.stride_bytes.end() - 2, stride_bytes);
  return matrices;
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

Matrices Matrices::dense(const mx::array& scratch, int64_t first_item, const mx::Shape& shape) {
  auto stride = static_cast<int64_t>(scratch.itemsize());
  Matrices matrices{&scratch, first_item * stride, std::vector<int64_t>(shape.size()), true};
  for (size_t axis = shape.size(); axis-- > 0; stride *= shape[axis])
    matrices.stride_bytes[axis] = shape[axis] == 1 ? 0 : stride;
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
  if (array != nullptr) std::swap(other.stride_bytes.end()[-2], other.stride_bytes.back());
  return other;
}

int64_t Product::matrices() const {
  return std::accumulate(shape.begin(), shape.end() - 2, int64_t{1}, std::multiplies());
}

Product Product::transposed() const {
  Product other = *this;
  std::swap(other.shape.end()[-2], other.shape.back());
  std::swap(other.a, other.b);
  for (Matrices* operand : {&other.a, &other.b, &other.bias, &other.target, &other.scale})
    *operand = operand->transposed();
  return other;
}

void Product::merge_batch_into_rows(Matrices& by_row, const Matrices& by_column) {
  const size_t down = shape.size() - 2;
  std::vector<Matrices*> with_rows{&a, &bias, &target, &scale, &by_row};
  std::erase_if(with_rows, [](const Matrices* operand) { return operand->array == nullptr; });
  for (size_t axis = down; axis-- > 0;) {
    if (shape[axis] == 1) continue;
    const auto follows_rows = [&](const Matrices* operand) {
      return rows() == 1 || operand->stride_bytes[axis] == rows() * operand->stride_bytes[down];
    };
    const bool shares_b =
        b.stride_bytes[axis] == 0 && (!by_column.array || by_column.stride_bytes[axis] == 0);
    const bool is_summed = by_row.array && by_row.stride_bytes[axis] == 0;
    if (!shares_b || is_summed || int64_t{rows()} * shape[axis] > kMostMergedRows ||
        !std::ranges::all_of(with_rows, follows_rows))
      return;
    for (Matrices* operand : with_rows) {
      const int64_t stride = std::exchange(operand->stride_bytes[axis], 0);
      if (rows() == 1) operand->stride_bytes[down] = stride;
    }
    shape[down] *= std::exchange(shape[axis], 1);
  }
}

struct Launcher::Dealt {
  gpu::args::ProductArguments arguments;
  gpu::GroupGrid grid;
};

Launcher::Launcher(const mx::Stream& stream) : stream_(stream), device_(device_for(stream)) {}

// A pipeline that needs many registers may allow fewer threads than the device does.
Launcher::Built Launcher::build(Task task, const Product& product, Fold fold, const Matrices& out) {
  WarpLayout warps;
  if (task == Task::Multiply && product.shape.back() <= kNarrowWarps.columns()) {
    warps = kNarrowWarps;
    if (warps.stage_bytes() > limits().threadgroup_bytes) warps.warps_down /= 2;
  } else if (fold == Fold::LogSumExp && device_.dialect.has_many_registers) {
    warps = kTallWarps;
  }
  const TaskText& text = kTaskTexts[static_cast<int>(task)];
  for (;; (warps.warps_down > 1 ? warps.warps_down : warps.warps_across) /= 2) {
    if (warps.threads() > limits().max_threads) continue;
    const std::string declared = declarations(product, fold, out, warps, limits());
    const auto [known, is_new] = pipelines_.try_emplace(text.name + declared);
    gpu::Pipeline& pipeline = known->second;
    if (is_new)
      pipeline = gpu::pipelines_for({source(declared, text, fold, device_.dialect)}, device_)[0];
    if (warps.threads() <= pipeline.max_threads) return {pipeline, warps};
    if (warps.threads() == kSimdWidth) throw gpu::too_few_threads();
  }
}

void Launcher::launch(const Built& built, const Product& product, const Matrices& out,
                      Dealt dealt) {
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
              sizeof(gpu::args::Index), {dealt.grid, limits()}, stream_);
}

// Each group takes a run of tiles along a row. The grid's y counts matrices.
Launcher::Dealt Launcher::deal_tiles(const Product& product, const WarpLayout& warps,
                                     int share_length) const {
  const int64_t down = ceil_div(product.rows(), warps.rows());
  const int64_t across = ceil_div(product.shape.back(), warps.columns());
  const int64_t wanted = kFoldGroupsForEachBusyOne * limits().busy_groups;
  const double tile_work =
      static_cast<double>(warps.rows() * warps.columns()) * (kFinishWork + share_length);
  const int64_t run = std::min(across, ceil_div(product.matrices() * down * across, wanted));
  const int64_t splits = ceil_div(across, run);
  const auto most = static_cast<int64_t>(std::max(1.0, limits().max_group_work() / tile_work));
  const int64_t each = ceil_div(run, ceil_div(run, most));
  return {{.rows = product.rows(),
           .columns = product.shape.back(),
           .inner = product.inner,
           .shares = ceil_div(product.inner, share_length),
           .share_length = share_length,
           .tiles_per_group = each,
           .splits = splits},
          {{down * splits, product.matrices()},
           {warps.threads(), 1},
           tile_work * static_cast<double>(each)}};
}

// A group may not work for long. So long rows take several launches, which share their partial
// results.
void Launcher::launch_along_rows(const Built& built, const Product& product, const Matrices& out,
                                 Dealt dealt) {
  gpu::args::ProductArguments& arguments = dealt.arguments;
  const int64_t width = arguments.splits * arguments.tiles_per_group * built.warps.columns();
  for (; arguments.first_column < arguments.columns; arguments.first_column += width)
    launch(built, product, out, dealt);
}

void Launcher::store(const Product& product, const Matrices& out) {
  const Built built = build(Task::Multiply, product, Fold::None, out);
  launch_along_rows(built, product, out, deal_tiles(product, built.warps, product.inner));
}

void Launcher::store_by_shares(const Product& product, const Matrices& out, int shares,
                               const mx::array& scratch, int64_t first_item) {
  const auto length =
      static_cast<int>(ceil_div(ceil_div(product.inner, shares), kShareGrain) * kShareGrain);
  shares = static_cast<int>(ceil_div(product.inner, length));
  if (shares == 1) return store(product, out);
  const int columns = product.shape.back();
  mx::Shape side_by_side = product.shape;
  side_by_side.back() *= shares;
  const Matrices results = Matrices::dense(scratch, first_item, side_by_side);

  Product parts{product.shape, product.inner,
                with_share_axis(product.a, length * product.a.stride_bytes.back()),
                with_share_axis(product.b, length * product.b.stride_bytes.end()[-2])};
  parts.shape.insert(parts.shape.end() - 2, shares);
  const Matrices each = with_share_axis(results, columns * results.stride_bytes.back());
  const Built built = build(Task::Multiply, parts, Fold::None, each);
  launch_along_rows(built, parts, each, deal_tiles(parts, built.warps, length));

  const Product terms{product.shape, 1, results, {}, product.bias};
  const Built adder = build(Task::AddShares, terms, Fold::None, out);
  const int threads = adder.warps.threads();
  const gpu::GroupGrid grid{
      {ceil_div(int64_t{product.rows()} * columns, threads), product.matrices()},
      {threads, 1},
      kFinishWork * threads * shares};
  launch(adder, terms, out, {{.rows = product.rows(), .columns = columns, .shares = shares}, grid});
}

void Launcher::fold(Product product, Fold fold, const mx::array& out) {
  Matrices by_row = Matrices::of(out);
  product.merge_batch_into_rows(by_row, {});
  // The kernel's text needs only the kind of strides that the partial results will have.
  const Built built = build(Task::Multiply, product, fold, {&out, 0, {1, 1}});
  const Dealt tiles = deal_tiles(product, built.warps, product.inner);
  mx::Shape shape = product.shape;
  shape.back() = static_cast<int>(tiles.arguments.splits) * built.warps.warps_across;
  mx::array partials(shape, mx::uint64, nullptr, {});
  gpu::allocate(partials, stream_);
  launch_along_rows(built, product, Matrices::of(partials), tiles);

  const Product rows{{1, 1}, 1, {&partials, 0, {0, 0}}};
  const Matrices result{&out, 0, {0, 0}};
  const Built joiner = build(Task::JoinPartials, rows, fold, result);
  const auto count = static_cast<int64_t>(out.size()) / out.shape(-1);
  const int rows_in_group = joiner.warps.threads() / kSimdWidth;
  const gpu::GroupGrid grid{{ceil_div(count, rows_in_group), 1},
                            {joiner.warps.threads(), 1},
                            kFinishWork * rows_in_group * std::max(shape.back(), kSimdWidth)};
  launch(joiner, rows, result,
         {{.rows = count, .columns = shape.back(), .inner = product.shape.back()}, grid});
  gpu::keep_alive(partials, stream_);
}

}  // namespace strided::matmul
