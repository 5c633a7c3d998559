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

Case draw_case(FuzzedDataProvider& bytes);

}  // namespace strided::fuzz
