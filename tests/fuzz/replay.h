// Follows a launch's addresses, reading its arguments as the skeletons in metal/ do.
#pragma once

#include <array>
#include <span>
#include <string_view>

#include "ledger.h"

namespace strided::fuzz {

// Also checks that the launch visits each element of its loop once, with the right item of each
// operand.
void replay(const GpuLaunch& launch, Ledger& ledger);

// The rest is shared by the replays of the four skeletons.

using Index = uint64_t;
using Row = std::span<const Index>;
using Offsets = std::array<Index, kMaxOperands + 1>;  // a tile counts its part in the last
using Addresses = std::array<int64_t, kMaxOperands>;

class Machine {
 public:
  Machine(const GpuLaunch& launch, Ledger& ledger);

  [[nodiscard]] int size(std::string_view name) const;
  // The next arguments.
  Row take(size_t count);
  Index take() { return take(1)[0]; }

  [[nodiscard]] Index wrap(Index n) const { return launch.wide ? n : n & 0xffffffff; }
  // `divisor` starts with a value, a multiplier and a shift.
  Index take_digit(Index& n, Row divisor) const;
  // `axes` holds a divisor and each operand's stride, for each axis.
  [[nodiscard]] Offsets locate(Row axes, Index flat) const;

  // Checks one access of `bytes`, and returns its address in the operand's buffer.
  int64_t touch(int operand, int64_t offset, int64_t bytes) const;
  // Item `v` of a run of `count`, as load_run and store_run find it.
  int64_t item_of_run(int operand, const Offsets& at, Index step, int count, int v) const;

  void visit(const Addresses& element);
  void write(int operand, int64_t address);
  void finish() const;

  const GpuLaunch& launch;
  const int loads;
  const int operands;
  Row origin;

 private:
  Ledger& ledger_;
  Row rest_;
  uint64_t checksum_ = 0;
};

void replay_tiles(Machine& machine);

}  // namespace strided::fuzz
