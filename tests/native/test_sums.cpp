// Float sums are accurate, and their bits depend on neither threads nor addresses.
#include <cmath>
#include <random>

#include "cpu/kernel.h"
#include "harness.h"
#include "loop/simplify.h"

namespace strided::test {
namespace {

constexpr double kMaxRelativeError = 1e-6;

// Sums rows of `length` positive items, which may overlap.
void check_sum(const std::vector<float>& items, int64_t rows, int64_t row_stride,
               const Dims& lengths, const Dims& strides) {
  Case test{.loop = {.extents = {rows}, .kept_rank = 1},
            .buffers = {to_buffer(items), Buffer(rows * 4)}};
  Loop& loop = test.loop;
  loop.extents.insert(loop.extents.end(), lengths.begin(), lengths.end());
  loop.loads = {{0, Type::F32, 0, {row_stride * 4, strides[0] * 4, strides[1] * 4}}};
  loop.stores = {{1, Type::F32, 0, {4, 0, 0}}};
  const int load = loop.body.add({StepKind::Load, Type::F32});
  loop.body.results = {loop.body.add({StepKind::Reduce, Type::F32, Op::Add, {load}})};
  simplify(loop);

  cpu::set_thread_count(1);
  const Buffer result = run_case(test)[1];
  for (const int threads : {2, 7}) {
    cpu::set_thread_count(threads);
    require(run_case(test, threads * 4)[1] == result,
            "bits must not depend on threads or addresses" + describe(test));
  }
  const std::vector<float> sums = to_items<float>(result);
  for (int64_t row = 0; row < rows; ++row) {
    double wanted = 0;
    // An axis of stride 0 repeats its sum.
    for (int64_t outer = 0; outer < (strides[0] == 0 ? 1 : lengths[0]); ++outer) {
      for (int64_t inner = 0; inner < lengths[1]; ++inner)
        wanted += items[row * row_stride + outer * strides[0] + inner * strides[1]];
    }
    if (strides[0] == 0) wanted *= static_cast<double>(lengths[0]);
    if (!(std::fabs(sums[row] - wanted) < kMaxRelativeError * wanted)) {
      require(false, "a sum must be " + std::to_string(wanted) + ", got " +
                         std::to_string(sums[row]) + describe(test));
    }
  }
}

// Bytes are summed in 16 bits for a while, which their extreme values must not overflow.
void check_byte_sums(Type type, int value) {
  for (const int64_t length : {255, 256, 287, 5000}) {
    for (const Dims& strides : {Dims{length, 1}, Dims{1, 64}}) {
      Case test{.loop = {{64, length}, 1, {{0, type, 0, strides}}, {{1, Type::I32, 0, {4, 0}}}},
                .buffers = {Buffer(64 * length, static_cast<std::byte>(value)), Buffer(64 * 4)}};
      test.loop.body = {{{StepKind::Load, type},
                         {StepKind::Cast, Type::I32},
                         {StepKind::Reduce, Type::I32, Op::Add, {1}}},
                        {2}};
      require(to_items<int32_t>(run_case(test)[1]) ==
                  std::vector<int32_t>(64, value * static_cast<int>(length)),
              "a sum of bytes is wrong" + describe(test));
    }
  }
}

}  // namespace

void test_long_sums(const Options& options) {
  check_byte_sums(Type::U8, 255);
  check_byte_sums(Type::I8, -128);
  constexpr int64_t kItems = 1 << 20;
  std::mt19937_64 random(options.seed);
  std::vector<float> items(kItems);
  for (float& item : items) item = static_cast<float>(random() % 100000 + 1) / 977;
  for (const int64_t length : {2, 3, 16, 17, 31, 33, 97, 1025, 40000, 300007, 1 << 20}) {
    const int64_t rows = kItems / length;
    check_sum(items, rows, length, {1, length}, {0, 1});
    check_sum(items, rows, 1, {1, length}, {0, rows});
  }
  check_sum(items, 10, 100, {1000, 99}, {1000, 1});
  const std::vector<float> tenths(kItems, 0.1F);
  check_sum(tenths, 1, 0, {options.effort, 1000000}, {0, 1});
  check_sum(tenths, 32, 1, {options.effort, 30000}, {0, 32});
}

}  // namespace strided::test
