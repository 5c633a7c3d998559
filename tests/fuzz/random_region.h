// Regions and layouts drawn from a fuzzer's bytes.
#pragma once

#include <fuzzer/FuzzedDataProvider.h>

#include <vector>

#include "ir/region.h"
#include "loop/bind.h"

namespace strided::fuzz {

struct Case {
  RegionCode code;
  std::vector<Layout> inputs;
  Dims buffer_bytes;  // of each input, which ends where its buffer does
};

// A vast case has extents up to MLX's limit. It can be planned, but not followed item by item.
Case draw_case(FuzzedDataProvider& bytes, bool vast);

}  // namespace strided::fuzz
