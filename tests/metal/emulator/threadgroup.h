// Runs the threads of one threadgroup, as fibers.
#pragma once

#include <string>

#include "protocol.h"

namespace emulator {

struct Ids {
  Size group;
  Size place;
  Size threads;
  Size groups;
};

using Kernel = void (*)(const Ids*);

// `ids.place` is filled in for each thread.
void run_threadgroup(Kernel kernel, const Ids& ids);

// Ends the runner. The encoder raises what it printed.
[[noreturn]] void fail(const std::string& message);

}  // namespace emulator
