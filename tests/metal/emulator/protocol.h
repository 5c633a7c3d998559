// What the encoder tells the runner. A Request is followed by the bytes of each of its memories,
// and answered by one byte and then the bytes of the written ones.
#pragma once

#include <array>
#include <cstdint>

namespace emulator {

inline constexpr int kSlots = 31;
inline constexpr uint32_t kSimdWidth = 32;

using Size = std::array<uint32_t, 3>;

struct Memory {
  uint64_t bytes;
  uint64_t skew;  // of its start, from an aligned address
  bool written;
};

struct Slot {
  bool bound;
  bool output;  // MLX orders later kernels after this one only for outputs
  int memory;   // slots that share a buffer share a memory
  uint64_t offset;
};

struct Request {
  std::array<char, 1024> library;
  std::array<char, 128> function;
  Size groups;
  Size threads;
  std::array<Slot, kSlots> slots;
  std::array<Memory, kSlots> memories;
  int memory_count;
};

}  // namespace emulator
