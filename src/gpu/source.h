// The text of a kernel: what a launch's plan decides, between lines that include files of metal/.
#pragma once

#include <string>
#include <vector>

#include "gpu/device.h"
#include "gpu/plan/launch.h"

namespace strided::gpu {

Source write_kernel(const Launch& launch, const Dialect& dialect);

struct EntryPoint {
  std::string name;
  std::string launch_bounds;         // see Dialect::kernel
  std::vector<std::string> buffers;  // their declarations
  std::string storage_quads;         // `storage` has this many uint4, in threadgroup memory
  std::string body;

  [[nodiscard]] std::string text(const Dialect& dialect) const;
};

}  // namespace strided::gpu
