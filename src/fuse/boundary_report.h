// Why a region ends at an input, in words.
#pragma once

#include <string>
#include <string_view>

#include "fuse/primitive.h"

namespace strided {

struct BoundaryReport {
  std::string op;  // that makes the input; empty if it is evaluated
  std::string_view reason;
  std::string_view remedy;  // empty if the caller has none
};

BoundaryReport describe_boundary(Boundary boundary, const mx::array& input);

}  // namespace strided
