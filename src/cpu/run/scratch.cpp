#include "cpu/run/scratch.h"

#include <memory>
#include <new>

namespace strided::cpu {
namespace {

// Its pages cost nothing until they are touched.
struct alignas(kLineBytes) Scratch {
  std::byte bytes[kScratchBytes];
};

Scratch reserve;
std::mutex reserve_mutex;

}  // namespace

std::byte* thread_scratch() noexcept {
  thread_local std::unique_ptr<Scratch> scratch;
  if (!scratch) scratch.reset(new (std::nothrow) Scratch);
  return scratch ? scratch->bytes : nullptr;
}

SureScratch::SureScratch() noexcept : data_(thread_scratch()) {
  if (data_ != nullptr) return;
  turn_ = std::unique_lock(reserve_mutex);
  data_ = reserve.bytes;
}

}  // namespace strided::cpu
