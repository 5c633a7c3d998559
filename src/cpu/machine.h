// This machine's caches and instruction sets.
#pragma once

#include <string>
#include <vector>

#include "cpu/plan/tiling.h"

namespace strided::cpu {

// A size that the system does not tell, or that is past the default, is the default.
const Caches& machine_caches();

// The instruction sets that this build and this machine have, best first. The first is used, unless
// another is set before any loop is prepared.
std::vector<std::string> instruction_sets();
std::string instruction_set();
void set_instruction_set(const std::string& name);

}  // namespace strided::cpu
