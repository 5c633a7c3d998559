// Brings the next tile into cache, in the order of its memory, while this one is worked on.
//
// Memory is fastest when it is read in order and without a pause. A tile is used in another order,
// between stretches of arithmetic, and so is fetched apart from its use.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "cpu/plan/footprints.h"

namespace strided::cpu {

// Where a thread is in a loop.
struct Position {
  std::array<std::byte*, kMaxBases> origins;
  const Tile* tile;
  const Tile* next_tile;
  Prefetch prefetch;

  [[nodiscard]] std::byte* at(Address address, const Tile& of) const {
    return origins[address.base] + (of.offsets[address.base] + address.offset);
  }
  [[nodiscard]] std::byte* at(Address address) const { return at(address, *tile); }
};

class Prefetcher {
 public:
  void begin(const Footprints& footprints, const Position& position);

  // Reports work done, as the bytes that a plain copy within L1 moves in as long.
  [[gnu::always_inline]] void advance(int64_t work) {
    work_ += work;
    if (work_ > due_) fetch();
  }

 private:
  static constexpr int64_t kNever = INT64_MAX;
  static constexpr int kPaceBits = 8;

  void fetch();
  template <int kLocality>
  void fetch_with();
  void enter_next_run();
  void enter_footprint();

  int64_t work_ = 0;  // on this tile
  int64_t due_ = kNever;
  int64_t pace_ = 0;  // work for each 2^kPaceBits bytes
  // What the last tile of each shape took sets the pace for the next.
  std::array<int64_t, 1 << kMaxRaggedAxes> work_of_shape_{};
  int shape_ = 0;
  const Position* position_ = nullptr;
  const Footprint* footprint_ = nullptr;
  const Footprint* end_ = nullptr;
  const std::byte* run_ = nullptr;
  int64_t taken_bytes_ = 0;  // of the run
  std::array<int64_t, kMaxTileAxes> steps_left_;
};

}  // namespace strided::cpu
