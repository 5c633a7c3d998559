// Hands a plan's kernels to a stream.
#pragma once

#include <memory>
#include <vector>

#include "runtime/plan.h"

namespace strided {

// Gives `output` its memory, which may be an input's, and starts the work that fills it.
void launch(std::shared_ptr<const RegionPlan> plan, const std::vector<mx::array>& inputs,
            std::span<mx::array> outputs, const mx::Stream& stream);

}  // namespace strided
