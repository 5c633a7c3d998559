// Plans a copy as byte shuffles.
#pragma once

#include <optional>

#include "cpu/plan/move_axes.h"

namespace strided::cpu {

// How a short run of the destination, which repeats through the box, lies in vectors.
struct Fit {
  int64_t vector_bytes;
  bool fills_vectors;  // else it is as much as one vector holds
};

// `move` has its unit and its start, and `axes` are the rest, in the destination's order.
std::optional<Choice> plan_shuffles(Move move, Axes axes, const MoveOptions& options, Fit fit);

}  // namespace strided::cpu
