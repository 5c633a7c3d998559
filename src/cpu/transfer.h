// A transfer copies one tile of an operand to scratch, or back.
#pragma once

#include <vector>

#include "cpu/workspace.h"

namespace strided::cpu {

struct Transfer {
  Address from;
  Address to;
  bool streams = false;
  std::vector<std::vector<Move>> moves;  // for each tile shape
};

void run_transfers(const std::vector<Transfer>& transfers, Workspace& workspace);

}  // namespace strided::cpu
