#include "gpu/plan/launch.h"

#include <algorithm>
#include <bit>

#include "loop/simplify.h"

namespace strided::gpu {
namespace {

constexpr int64_t kMaxNarrowBytes = (int64_t{1} << 32) - 1;
// An operand with under one in this many of the largest one's bytes hardly adds to the traffic.
constexpr int64_t kBulkyRatio = 16;
constexpr int64_t kMaxWays = 8;

// A smaller load is likely to be in the cache already.
constexpr int64_t kMinBytesToReadAhead = int64_t{16} << 20;

// Nearly all that lies near an item of such a load is read too.
bool fills_its_span(const Loop& loop, const Operand& load) {
  const int64_t bytes = loop.bytes(load);
  if (bytes < kMinBytesToReadAhead || load.jumps) return false;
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
      if (other.buffer == own.buffer && !other.jumps && !own.jumps &&
          item_bytes(other.type) == size && other.offset_bytes == own.offset_bytes + shift * size &&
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

Launch::Launch(Skeleton skeleton, Loop given, const DeviceLimits& limits, int64_t segments)
    : skeleton(skeleton), loop(std::move(given)), reads_ahead(limits.reads_ahead) {
  const int64_t counted =
      skeleton == Skeleton::Reduce ? std::max(loop.kept_size(), loop.reduced_size()) : loop.size();
  wide = counted > limits.max_narrow_count;
  const Dims steps = segment_steps(segments);
  for (int i = 0; i < loop.operand_count(); ++i) {
    const Operand& operand = loop.operand(i);
    const Span span = span_of(operand, loop.extents);
    const int64_t start = operand.buffer == kNoBuffer ? 0 : span.begin & -kSectorBytes;
    wide = wide || span.end + steps[i] * (segments - 1) - start > kMaxNarrowBytes;
    const bool is_read = i < std::ssize(loop.loads) && operand.buffer != kNoBuffer;
    bound_offsets.push_back(is_read ? span.begin : start);
    access.push_back(access_along(loop, i, -1, 1));
  }
}

void Launch::set_grid(std::array<int64_t, 2> groups, std::array<int, 2> threads) {
  grid = {groups, threads};
  const double elements =
      static_cast<double>(loop.kept_size()) * static_cast<double>(loop.reduced_size());
  grid.group_work = elements * element_work(loop) / grid.size();
}

void Launch::find_twins() {
  const auto origin = [&](int i) { return loop.loads[i].offset_bytes - base_of(i); };
  for (int i = 0; i < std::ssize(loop.loads); ++i) {
    const Operand& load = loop.loads[i];
    for (int other = i - 1; other >= 0; --other) {
      if (loop.loads[other].buffer == load.buffer && origin(other) == origin(i) &&
          loop.loads[other].strides_bytes == load.strides_bytes)
        access[i].twin = other;
    }
  }
}

args::Common Launch::common() const {
  args::Common common;
  for (int i = 0; i < loop.operand_count(); ++i)
    common.origin.push_back(loop.operand(i).offset_bytes - base_of(i));
  common.scalars.resize(std::max<size_t>(std::ranges::count(access, true, &Access::scalar), 1));
  for (const uint64_t bits : loop.body.constants) common.constants.push_back(args::literal(bits));
  if (common.constants.empty()) common.constants.emplace_back();
  return common;
}

args::Divisor Launch::divisor(int64_t value) const {
  const int shift = std::bit_width(static_cast<uint64_t>(value - 1));
  const auto excess = static_cast<unsigned __int128>((uint64_t{1} << shift) - value);
  return {value, static_cast<int64_t>((excess << (wide ? 64 : 32)) / value + 1), shift};
}

Dims Launch::strides(int axis, int64_t scale) const {
  Dims each(loop.operand_count());
  for (int i = 0; i < loop.operand_count() && axis >= 0; ++i)
    each[i] = loop.operand(i).strides_bytes[axis] * scale;
  return each;
}

Dims Launch::segment_steps(int64_t segments) const {
  Dims each(loop.loads.size());
  for (const Operand& store : loop.stores) {
    const bool is_partial = segments > 1 && !loop.varies_within_row(store);
    each.push_back(is_partial ? loop.kept_size() * item_bytes(store.type) : 0);
  }
  return each;
}

std::vector<args::Axis> Launch::axes(int begin, int end, int64_t run) const {
  if (begin >= end) return {{divisor(1), strides(-1)}};
  std::vector<args::Axis> each;
  for (int axis = end - 1; axis >= begin; --axis, run = 1)
    each.push_back({divisor(loop.extents[axis] / run), strides(axis, run)});
  return each;
}

double element_work(const Loop& loop) {
  constexpr int64_t kByteWork = 4;
  int64_t work = loop.body.work(kCostlyStepWork);
  for (int i = 0; i < loop.operand_count(); ++i)
    work += kByteWork * item_bytes(loop.operand(i).type);
  return static_cast<double>(work) * std::max(1, schedule(loop).passes);
}

int carrier_bytes(const Loop& loop) {
  int bytes = item_bytes(loop.stores[0].type);
  for (const Operand& store : loop.stores) bytes = std::max(bytes, item_bytes(store.type));
  for (const Step& step : loop.body.steps) {
    if (step.load() || step.accumulates()) bytes = std::max(bytes, item_bytes(step.type));
  }
  return std::max(bytes, 4);
}

bool is_aligned(const Operand& operand, int64_t bytes, std::span<const int> except) {
  for (int axis = 0; axis < std::ssize(operand.strides_bytes); ++axis) {
    if (operand.strides_bytes[axis] % bytes != 0 && std::ranges::count(except, axis) == 0)
      return false;
  }
  return operand.offset_bytes % bytes == 0 &&
         (!operand.jumps || operand.jumps->alignment % bytes == 0);
}

int64_t access_bytes(int64_t chunk_bytes) {
  return std::min<int64_t>(chunk_bytes & -chunk_bytes, kMaxAccessBytes);
}

Access access_along(const Loop& loop, int operand, int axis, int run) {
  const Operand& own = loop.operand(operand);
  const int64_t size = item_bytes(own.type);
  Access access{.leader = operand,
                .misaligned = own.buffer != kNoBuffer && own.offset_bytes % size != 0,
                .twin = operand};
  access.scalar =
      operand < std::ssize(loop.loads) && loop.items(own) == 1 && loop.rank() > 0 && !own.jumps;
  access.reads_ahead = operand < std::ssize(loop.loads) && fills_its_span(loop, own);
  if (run == 1) return access;
  const int64_t ways = own.strides_bytes[axis] / size;
  access.repeated = !own.moves_along(axis);
  access.jumps_in_run = own.jumps_along(axis);
  if (own.buffer == kNoBuffer || access.jumps_in_run || access.misaligned || ways < 1 ||
      ways > kMaxWays)
    return access;
  const std::vector<int> members = find_ways(loop, operand, ways);
  if (!members.empty() &&
      is_aligned(loop.operand(members[0]), access_bytes(run * ways * size), {&axis, 1})) {
    access.ways = static_cast<int>(ways);
    access.way = static_cast<int>(std::ranges::find(members, operand) - members.begin());
    access.leader = members[0];
  }
  return access;
}

bool takes_runs(const Loop& loop, int operand, int axis, int run, const DeviceLimits& limits) {
  const Access access = access_along(loop, operand, axis, run);
  if (operand < std::ssize(loop.loads)) return access.ways > 0 || access.jumps_in_run;
  const Step& result = loop.body.steps[loop.body.results[operand - loop.loads.size()]];
  if (result.kind != StepKind::Scatter || result.op == kAssign)
    return access.ways > 0 || access.jumps_in_run;
  return access.ways > 0 && limits.adds_chunks && result.op == Op::Add &&
         !is_integer(result.type) && run * item_bytes(result.type) == kMaxAccessBytes;
}

bool is_neighbour(const Loop& loop, const Operand& load) {
  if (load.buffer == kNoBuffer || loop.items(load) < std::max<int64_t>(loop.size(), 2))
    return false;
  const Span own = span_of(load, loop.extents);
  const int64_t least_stride = load.distance(axes_by_stride(load)[0]);
  return std::any_of(loop.loads.data(), &load, [&](const Operand& other) {
    if (other.buffer != load.buffer || loop.items(other) < loop.size() ||
        axes_by_stride(other) != axes_by_stride(load))
      return false;
    const int64_t gap = std::abs(span_of(other, loop.extents).begin - own.begin);
    const bool interleaves = gap % least_stride != 0;
    return !interleaves && gap <= (own.end - own.begin) / kBulkyRatio;
  });
}

bool is_bulky(const Loop& loop, const Operand& operand) {
  int64_t most = 0;
  for (int i = 0; i < loop.operand_count(); ++i) most = std::max(most, loop.bytes(loop.operand(i)));
  return loop.bytes(operand) >= ceil_div(most, kBulkyRatio);
}

bool streams(const Loop& loop, const Operand& operand) {
  return is_bulky(loop, operand) && loop.varies_within_row(operand);
}

}  // namespace strided::gpu
