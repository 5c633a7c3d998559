#include "replay.h"

namespace strided::fuzz {
namespace {

uint64_t scramble(uint64_t x) {
  x = (x ^ x >> 31) * 0x9e3779b97f4a7c15;
  return (x ^ x >> 29) * 0xd1b54a32d192ed03;
}

// An element is known by a weighted sum of its addresses.
uint64_t weight(int operand) { return scramble(operand + 1) | 1; }

uint64_t checksum_of(const Loop& loop, int axis, uint64_t weighted) {
  if (axis == loop.rank()) return scramble(weighted);
  uint64_t step = 0;
  for (int i = 0; i < loop.operand_count(); ++i)
    step += weight(i) * loop.operand(i).strides_bytes[axis];
  uint64_t sum = 0;
  for (int64_t k = 0; k < loop.extents[axis]; ++k)
    sum += checksum_of(loop, axis + 1, weighted + k * step);
  return sum;
}

void replay_rows(Machine& m) {
  const int run = m.size("kRun");
  const Index across = m.size("kAcross");
  const Index down = m.size("kDown");
  const auto& given = std::get<args::RowsArguments>(m.launch.arguments);
  const Dims& step = given.step;
  const Index runs = given.runs, rows = given.rows;

  const auto take_run = [&](Index column, Index row) {
    Offsets at = m.locate(given.outer, std::min(row, rows - 1));
    for (int i = 0; i < m.operands; ++i)
      at[i] += m.origin[i] + std::min(column, runs - 1) * run * step[i];
    for (int v = 0; v < run; ++v) {
      Addresses element;
      for (int i = 0; i < m.operands; ++i) element[i] = m.item_of_run(i, at, step[i], run, v);
      if (column >= runs || row >= rows) continue;
      m.visit(element);
      for (int i = m.loads; i < m.operands; ++i) m.write(i, element[i]);
    }
  };
  // Each position along an axis is a group, one of a thread's runs, and a thread.
  const auto positions = [&](int axis, Index each, Index pitch) {
    std::vector<Index> all;
    for (Index k = 0; k < m.launch.grid.groups[axis] * each; ++k) {
      for (int thread = 0; thread < m.launch.grid.threads[axis]; ++thread)
        all.push_back(k * pitch + thread);
    }
    return all;
  };
  const auto columns = positions(0, across, given.threads_x);
  for (const Index row : positions(1, down, given.threads_y)) {
    for (const Index column : columns) take_run(column, row);
  }
}

class ReduceReplay {
 public:
  explicit ReduceReplay(Machine& machine) : m(machine) {}

  void run() {
    for (int64_t group = 0; group < m.launch.grid.groups[0]; ++group) {
      for (int64_t segment = 0; segment < m.launch.grid.groups[1]; ++segment) {
        for (int thread = 0; thread < m.launch.grid.threads[0]; ++thread)
          run_thread(group, segment, thread);
      }
    }
  }

 private:
  // As load_block and store_block find item `v` of row `r`, in a block of `count` items a row.
  int64_t item(int i, const Offsets& run_at, int count, int r, int v) const {
    const bool across = m.launch.access[i].runs_across;
    Offsets at = row_at[across ? 0 : r];
    for (int k = 0; k < m.operands; ++k) at[k] += run_at[k];
    if (!across) return m.item_of_run(i, at, given.along_step[i], count, v);
    at[i] += v * given.along_step[i];
    return m.item_of_run(i, at, given.across_step[i], thread_rows, r);
  }

  void store(int i, int r, int64_t address) {
    if (has_row[m.launch.access[i].runs_across ? 0 : r]) m.write(i, address);
  }

  void take_run(Index run, Index end) {
    const Offsets run_at = m.locate(given.reduced, std::min(run, end - 1));
    for (int r = 0; r < thread_rows; ++r) {
      for (int v = 0; v < run_items; ++v) {
        Addresses element;
        for (int i = 0; i < m.operands; ++i) {
          const bool varies = m.launch.access[i].first_pass > 0;
          element[i] = varies ? item(i, run_at, run_items, r, v) : item(i, {}, 1, r, 0);
          if (i >= m.loads && varies && run < end) store(i, r, element[i]);
        }
        if (run < end && has_row[r]) m.visit(element);
      }
    }
  }

  void run_thread(Index group, Index segment, Index thread) {
    const Index lane = thread >> lane_shift & ((Index{1} << lane_bits) - 1);
    const Index row_thread = (thread >> (lane_shift + lane_bits) << lane_shift) |
                             (thread & ((Index{1} << lane_shift) - 1));
    for (int r = 0; r < thread_rows; ++r) {
      const Index row =
          group * thread_rows * given.row_threads +
          (rows_adjoin ? row_thread * thread_rows + r : r * given.row_threads + row_thread);
      has_row[r] = row < rows;
      row_at[r] = m.locate(given.kept, has_row[r] ? row : 0);
      for (int i = 0; i < m.operands; ++i) row_at[r][i] += m.origin[i];
    }
    Index start = segment * given.runs_in_segment;
    const Index end = std::min(start + given.runs_in_segment, runs);
    do {
      for (Index b = 0; b < batch; ++b)
        take_run(start + (lane + (b / together << lane_bits)) * together + b % together, end);
      start += batch << lane_bits;
    } while (!one_batch && start < end);
    if (lane != 0) return;
    Offsets segment_at{};
    for (int i = 0; i < m.operands; ++i) segment_at[i] = segment * given.segment_step[i];
    for (int r = 0; r < thread_rows; ++r) {
      for (int i = m.loads; i < m.operands; ++i) {
        if (m.launch.access[i].first_pass == 0) store(i, r, item(i, segment_at, 1, r, 0));
      }
    }
  }

  Machine& m;
  const int run_items = m.size("kRun"), thread_rows = m.size("kRows");
  const Index batch = m.size("kBatch"), together = m.size("kRunsTogether");
  const bool rows_adjoin = m.size("kRowsAdjoin"), one_batch = m.size("kOneBatch");
  const args::ReduceArguments& given = std::get<args::ReduceArguments>(m.launch.arguments);
  const Index rows = given.rows, runs = given.runs;
  const Index lane_shift = given.lane_shift, lane_bits = given.lane_bits;

  std::vector<Offsets> row_at = std::vector<Offsets>(thread_rows);
  std::vector<char> has_row = std::vector<char>(thread_rows);
};

}  // namespace

Machine::Machine(const Launch& launch, Ledger& ledger)
    : launch(launch),
      loads(static_cast<int>(launch.loop.loads.size())),
      operands(launch.loop.operand_count()),
      origin(std::visit([](const auto& given) { return given.common.origin; }, launch.arguments)),
      ledger_(ledger) {}

int Machine::size(std::string_view name) const {
  const auto found =
      std::ranges::find(launch.sizes, name, &std::pair<std::string_view, int>::first);
  require(found != launch.sizes.end(), "a launch has each size that its skeleton names");
  return found->second;
}

Index Machine::take_digit(Index& n, const args::Divisor& divisor) const {
  const auto product = static_cast<unsigned __int128>(wrap(n)) * wrap(divisor.multiplier);
  const Index quotient =
      wrap(static_cast<Index>(product >> (launch.wide ? 64 : 32)) + n) >> divisor.shift;
  const Index digit = wrap(n - quotient * divisor.value);
  n = quotient;
  return digit;
}

Offsets Machine::locate(const std::vector<args::Axis>& axes, Index flat) const {
  Offsets at{};
  for (const args::Axis& axis : axes) {
    const Index digit = &axis != &axes.back() ? take_digit(flat, axis.extent) : flat;
    for (int i = 0; i < operands; ++i) at[i] += digit * axis.stride[i];
  }
  return at;
}

int64_t Machine::touch(int operand, int64_t offset, int64_t bytes) const {
  const int buffer = launch.loop.operand(operand).buffer;
  if (buffer == kNoBuffer) return static_cast<uint32_t>(offset);
  const int64_t address = launch.base_of(operand) + offset;
  ledger_.touch(buffer, launch.bound_offsets[operand], 1);
  ledger_.touch(buffer, address, bytes);
  int64_t misses = 0;  // the low bits that a jump may add
  if (const std::optional<Jumps>& jumps = launch.loop.operand(operand).jumps) {
    for (const int64_t jump : {jumps->reach.lowest, jumps->reach.highest})
      ledger_.touch(buffer, launch.base_of(operand) + wrap(offset + jump), bytes);
    misses = jumps->alignment;
  }
  const Access& access = launch.access[operand];
  const bool bytewise = access.misaligned && access.ways == 0 && operand < loads;
  const int64_t unit = std::min<int64_t>(bytes & -bytes, 16);  // Chunk::kUnit
  require(bytewise || ((address | misses) & (unit - 1)) == 0, "an access is aligned");
  return address;
}

int64_t Machine::item_of_run(int operand, const Offsets& at, Index step, int count, int v) const {
  const Access& access = launch.access[operand];
  const int64_t size = item_bytes(launch.loop.operand(operand).type);
  if (access.scalar) return touch(operand, wrap(origin[operand]), size);
  if (access.ways == 0) {
    return touch(operand, wrap(at[operand] + (access.repeated && operand < loads ? 0 : v) * step),
                 size);
  }
  const int leader = operand < loads ? access.leader : operand - access.way;
  return touch(leader, wrap(at[leader]), count * access.ways * size) +
         (v * access.ways + access.way) * size;
}

void Machine::visit(const Addresses& element) {
  uint64_t weighted = 0;
  for (int i = 0; i < operands; ++i) weighted += weight(i) * element[i];
  for (int i = 0; i < loads; ++i) ledger_.use(launch.loop.loads[i].buffer, element[i]);
  checksum_ += scramble(weighted);
}

void Machine::write(int operand, int64_t address) {
  const Operand& store = launch.loop.operand(operand);
  ledger_.write(store.buffer, address, item_bytes(store.type));
}

void Machine::finish() const {
  uint64_t first = 0;
  for (int i = 0; i < operands; ++i) first += weight(i) * launch.loop.operand(i).offset_bytes;
  require(checksum_ == checksum_of(launch.loop, 0, first), "each element is visited once");
}

void replay(const Launch& launch, Ledger& ledger) {
  Machine machine(launch, ledger);
  if (launch.skeleton == Skeleton::Rows) {
    replay_rows(machine);
  } else if (launch.skeleton == Skeleton::Reduce) {
    ReduceReplay(machine).run();
  } else {
    replay_tiles(machine);
  }
  machine.finish();
}

}  // namespace strided::fuzz
