// What evaluation would run, found without evaluating anything.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "fuse/boundary_report.h"
#include "fuse/stock_graph.h"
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
  std::string primitive;  // what a summary lists it under
  Work work;
  Work stock;  // its share of what mx.compile would run
  // The rest are for lowered nodes.
  std::vector<std::string> replaces;
  std::vector<KernelReport> kernels;
  std::vector<BoundaryReport> boundaries;
  bool assumed_dense = false;  // an input comes from an MLX op, whose layout is not known yet
};

// One report for each pending node, in running order. A batch's stands for its Picks too.
std::vector<NodeReport> explain(ArrayRefs arrays);

}  // namespace strided
