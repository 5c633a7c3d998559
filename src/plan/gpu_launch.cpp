#include "plan/gpu_launch.h"

#include <algorithm>
#include <bit>

namespace strided {
namespace {

// Division needs the top bit clear, and the last threadgroup counts past the end.
constexpr int64_t kMaxNarrowCount = (int64_t{1} << 31) - (int64_t{1} << 24);
constexpr int64_t kMaxNarrowBytes = (int64_t{1} << 32) - 1;
// An operand with under this share of the largest one's bytes hardly adds to the traffic.
constexpr int64_t kBulkyShare = 16;
constexpr int64_t kMaxWays = 8;

// A smaller load is likely to be in the cache already.
constexpr int64_t kMinBytesToReadAhead = int64_t{16} << 20;

// Nearly all that lies near an item of such a load is read too.
bool fills_its_span(const Loop& loop, const Operand& load) {
  const int64_t bytes = loop.bytes(load);
  if (bytes < kMinBytesToReadAhead) return false;
  const Span span = span_of(load, loop.extents);
  return span.end - span.begin <= bytes + bytes / 8;
}

// The operands that fill the gaps of `operand` along `axis`, by address; empty if some are missing.
std::vector<int> find_ways(const Loop& loop, int operand, int64_t ways) {
  const Operand& own = loop.operand(operand);
  const int size = item_bytes(own.type);
  const bool is_store = operand >= std::ssize(loop.loads);
  const auto at = [&](int64_t shift) {
    const int end = is_store ? loop.operand_count() : static_cast<int>(loop.loads.size());
    for (int i = is_store ? static_cast<int>(loop.loads.size()) : 0; i < end && shift != 0; ++i) {
      const Operand& other = loop.operand(i);
      if (other.buffer == own.buffer && item_bytes(other.type) == size &&
          other.offset_bytes == own.offset_bytes + shift * size &&
          other.strides_bytes == own.strides_bytes && (!is_store || i == operand + shift)) {
        return i;
      }
    }
    return shift == 0 ? operand : -1;
  };
  // Counting from the lowest neighbour gives every member the same group.
  int64_t lowest = 0;
  while (at(lowest - 1) >= 0) --lowest;
  std::vector<int> members;
  for (int64_t way = 0; way < ways; ++way) members.push_back(at(way - (-lowest % ways)));
  return std::ranges::count(members, -1) == 0 ? members : std::vector<int>{};
}

}  // namespace

GpuLaunch begin_launch(Skeleton skeleton, Loop loop, bool force_wide) {
  GpuLaunch launch{.skeleton = skeleton, .loop = std::move(loop)};
  const Loop& bound = launch.loop;
  const int64_t counted = skeleton == Skeleton::Reduce
                              ? std::max(bound.kept_size(), bound.reduced_size())
                              : bound.kept_size() * bound.reduced_size();
  launch.wide = force_wide || counted > kMaxNarrowCount;
  for (int i = 0; i < bound.operand_count(); ++i) {
    const Operand& operand = bound.operand(i);
    const Span span = span_of(operand, bound.extents);
    const int64_t start = operand.buffer == kNoBuffer ? 0 : span.begin & -kSectorBytes;
    launch.wide = launch.wide || span.end - start > kMaxNarrowBytes;
    launch.bound_offsets.push_back(start);
    push(launch, operand.offset_bytes - start);
    launch.access.push_back(access_along(bound, i, -1, 1));
  }
  launch.arguments.resize(launch.arguments.size() +
                          kScalarWords * std::max(launch.scalar_count(), 1));
  for (const uint64_t bits : bound.body.constants) {
    launch.arguments.insert(launch.arguments.end(), {bits & 0xffffffff, bits >> 32});
  }
  if (bound.body.constants.empty()) launch.arguments.insert(launch.arguments.end(), {0, 0});
  return launch;
}

void push(GpuLaunch& launch, int64_t word) {
  launch.arguments.push_back(static_cast<uint64_t>(word));
}

void push_divisor(GpuLaunch& launch, int64_t value) {
  const auto divisor = static_cast<uint64_t>(value);
  const auto shift = static_cast<uint64_t>(std::bit_width(divisor - 1));
  const auto excess = static_cast<unsigned __int128>((uint64_t{1} << shift) - divisor);
  const auto multiplier = static_cast<uint64_t>((excess << (launch.wide ? 64 : 32)) / divisor + 1);
  launch.arguments.insert(launch.arguments.end(), {divisor, multiplier, shift});
}

void push_strides(GpuLaunch& launch, int axis, int64_t scale) {
  for (int i = 0; i < launch.loop.operand_count(); ++i) {
    push(launch, axis < 0 ? 0 : launch.loop.operand(i).strides_bytes[axis] * scale);
  }
}

void push_share_steps(GpuLaunch& launch, int64_t share_items) {
  const Loop& loop = launch.loop;
  for (int i = 0; i < loop.operand_count(); ++i) {
    push(launch, i < std::ssize(loop.loads) ? 0 : share_items * item_bytes(loop.operand(i).type));
  }
}

int push_axes(GpuLaunch& launch, int begin, int end, int64_t run) {
  if (begin >= end) {
    push_divisor(launch, 1);
    push_strides(launch, -1);
    return 1;
  }
  for (int axis = end - 1; axis >= begin; --axis, run = 1) {
    push_divisor(launch, launch.loop.extents[axis] / run);
    push_strides(launch, axis, run);
  }
  return end - begin;
}

bool is_aligned(const Operand& operand, int64_t bytes, std::span<const int> except) {
  for (int axis = 0; axis < std::ssize(operand.strides_bytes); ++axis) {
    if (operand.strides_bytes[axis] % bytes != 0 && std::ranges::count(except, axis) == 0)
      return false;
  }
  return operand.offset_bytes % bytes == 0;
}

int64_t access_bytes(int64_t chunk_bytes) {
  return std::min<int64_t>(chunk_bytes & -chunk_bytes, kMaxAccessBytes);
}

Access access_along(const Loop& loop, int operand, int axis, int run) {
  const Operand& own = loop.operand(operand);
  const int64_t size = item_bytes(own.type);
  Access access{.leader = operand,
                .misaligned = own.buffer != kNoBuffer && own.offset_bytes % size != 0};
  access.scalar = operand < std::ssize(loop.loads) && loop.items(own) == 1 && loop.rank() > 0;
  access.reads_ahead = operand < std::ssize(loop.loads) && fills_its_span(loop, own);
  if (run == 1) return access;
  const int64_t ways = own.strides_bytes[axis] / size;
  access.repeated = own.strides_bytes[axis] == 0;
  if (own.buffer == kNoBuffer || access.misaligned || ways < 1 || ways > kMaxWays) return access;
  const std::vector<int> members = find_ways(loop, operand, ways);
  if (!members.empty() &&
      is_aligned(loop.operand(members[0]), access_bytes(run * ways * size), {&axis, 1})) {
    access.ways = static_cast<int>(ways);
    access.way = static_cast<int>(std::ranges::find(members, operand) - members.begin());
    access.leader = members[0];
  }
  return access;
}

bool is_bulky(const Loop& loop, const Operand& operand) {
  int64_t most = 0;
  for (int i = 0; i < loop.operand_count(); ++i) most = std::max(most, loop.bytes(loop.operand(i)));
  return loop.bytes(operand) >= ceil_div(most, kBulkyShare);
}

bool streams(const Loop& loop, const Operand& operand) {
  return is_bulky(loop, operand) && loop.varies_within_row(operand);
}

}  // namespace strided
