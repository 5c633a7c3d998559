// Follows a launch's addresses, reading its arguments as the skeletons in metal/ do.
#pragma once

#include <array>
#include <span>
#include <string_view>

#include "ledger.h"

namespace strided::fuzz {

// Also checks that the launch visits each element of its loop once, with the right item of each
// operand.
void replay(const Launch& launch, Ledger& ledger);

// The rest is shared by the replays of the four skeletons.

using Index = uint64_t;
constexpr int kMaxSlots = 30;                      // Metal has one more, for the arguments
using Offsets = std::array<Index, kMaxSlots + 1>;  // a tile counts its part in the last
using Addresses = std::array<int64_t, kMaxSlots>;

class Machine {
 public:
  Machine(const Launch& launch, Ledger& ledger);

  [[nodiscard]] int size(std::string_view name) const;

  [[nodiscard]] Index wrap(Index n) const { return launch.wide ? n : n & 0xffffffff; }
  Index take_digit(Index& n, const args::Divisor& divisor) const;
  [[nodiscard]] Offsets locate(const std::vector<args::Axis>& axes, Index flat) const;

  // Checks one access of `bytes`, and returns its address in the operand's buffer.
  int64_t touch(int operand, int64_t offset, int64_t bytes) const;
  // Item `v` of a run of `count`, as load_run and store_run find it.
  int64_t item_of_run(int operand, const Offsets& at, Index step, int count, int v) const;

  void visit(const Addresses& element);
  void write(int operand, int64_t address);
  void finish() const;

  const Launch& launch;
  const int loads;
  const int operands;
  const Dims origin;

 private:
  Ledger& ledger_;
  uint64_t checksum_ = 0;
};

void replay_tiles(Machine& machine);

}  // namespace strided::fuzz
