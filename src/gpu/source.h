// The text of a kernel: what a launch's plan decides, between lines that include files of metal/.
#pragma once

#include <string>
#include <vector>

#include "gpu/batch.h"
#include "gpu/plan/launch.h"

namespace strided::gpu {

Source write_kernel(const Launch& launch, const Dialect& dialect);
// With a table of buffers, the text does not depend on the layout.
Source write_batched_kernel(const Launch& launch, const BatchLayout& layout, const Device& device);

struct EntryPoint {
  std::string name;
  std::string launch_bounds;         // see Dialect::kernel
  std::vector<std::string> buffers;  // their declarations
  std::string storage_quads;         // `storage` has this many uint4, in threadgroup memory
  std::string body;

  [[nodiscard]] std::string text(const Dialect& dialect) const;
};

}  // namespace strided::gpu
