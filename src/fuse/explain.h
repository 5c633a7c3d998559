// What evaluation would run, found without evaluating anything.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "fuse/walk.h"
#include "loop/kernel_kind.h"

namespace strided {

struct KernelReport {
  PlanSummary plan;
  std::vector<std::string> steps;
};

struct NodeReport {
  std::string name;
  std::vector<int> shape;
  std::string dtype;
  bool lowered = false;
  // The rest are for lowered nodes.
  std::vector<std::string> replaces;
  std::vector<KernelReport> kernels;
  std::vector<std::string> boundaries;
  int64_t bytes_moved = 0;
  int64_t stock_bytes = 0;
  bool assumed_dense = false;  // an input comes from an MLX op, whose layout is not known yet
};

// One report for each pending node, in running order. A batch's stands for its Picks too.
std::vector<NodeReport> explain(ArrayRefs arrays);

}  // namespace strided
