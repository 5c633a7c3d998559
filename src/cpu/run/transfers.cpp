#include "cpu/run/workspace.h"

#include <algorithm>

namespace strided::cpu {
namespace {

// Calls `visit` with the offsets of each coordinate of `move.outer`.
template <typename Visit>
void for_each_outer(const Move& move, Visit visit) {
  std::array<int64_t, kMaxTileAxes> coordinates;
  std::fill_n(coordinates.begin(), move.outer.size(), 0);
  for (Offsets offsets = move.start;;) {
    visit(offsets);
    for (size_t axis = 0;; ++axis) {
      if (axis == move.outer.size()) return;
      const auto [extent, stride] = move.outer[axis];
      const bool wraps = ++coordinates[axis] == extent;
      const int64_t steps = wraps ? 1 - extent : 1;
      offsets = {offsets.from + steps * stride.from, offsets.to + steps * stride.to};
      if (!wraps) break;
      coordinates[axis] = 0;
    }
  }
}

void run_move(const Transfer& transfer, const Move& move, Workspace& workspace) {
  std::byte* to = workspace.at(transfer.to);
  if (move.method == MoveMethod::Count) {
    const int64_t first = workspace.tile->offsets[transfer.from.base];
    return for_each_outer(move, [&](Offsets offsets) {
      workspace.movers->count(move.inner, to + offsets.to, first + offsets.from);
    });
  }
  const std::byte* from = workspace.at(transfer.from);
  const bool streams =
      transfer.streams && (move.method == MoveMethod::Units || move.shuffles_whole_lines());
  Stream* stream = streams ? &workspace.stream : nullptr;
  for_each_outer(move, [&](Offsets offsets) {
    workspace.movers->move(move,
                           {to + offsets.to, from + offsets.from, workspace.prefetcher, stream});
  });
}

}  // namespace

void run_transfers(const std::vector<Transfer>& transfers, Workspace& workspace) {
  for (const Transfer& transfer : transfers) {
    for (const Move& move : transfer.moves[workspace.tile->shape])
      run_move(transfer, move, workspace);
  }
}

}  // namespace strided::cpu
