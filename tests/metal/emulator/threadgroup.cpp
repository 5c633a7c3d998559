// Each thread runs until it must wait, and each SIMD group runs to the barrier before the next one
// starts. That is the legal order furthest from lockstep, so a missing barrier gives wrong values.
#include "threadgroup.h"

#include <sanitizer/common_interface_defs.h>
#include <sys/mman.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <span>

// swapcontext makes a system call for each switch, and a test switches millions of times.
extern "C" void switch_stack(void** save, void* resume);
asm(R"(
  .text
switch_stack:
  push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
  ret
)");

namespace emulator {
namespace {

constexpr size_t kMaxThreads = 1024;
constexpr size_t kStackBytes = 1 << 20;
constexpr int kSavedRegisters = 6;
constexpr int kUnwrittenByte = 0xcb;  // far from zero in every type

enum class State : uint8_t { AtShuffle, AtBarrier, Done };

struct Fiber {
  char* stack = nullptr;
  void* top = nullptr;
  State state = State::Done;
  Ids ids{};
  uint32_t offered = 0;
  uint32_t mask = 0;
  uint32_t received = 0;
};

struct Storage {
  void* block;
  char* start;
};

std::array<Fiber, kMaxThreads> fibers;
Fiber* current;
Kernel current_kernel;
std::map<uint32_t, Storage> storage;

void* scheduler_top;
const void* scheduler_stack;
size_t scheduler_stack_bytes;

void suspend(State state) {
  current->state = state;
  void* fake_stack = nullptr;
  __sanitizer_start_switch_fiber(&fake_stack, scheduler_stack, scheduler_stack_bytes);
  switch_stack(&current->top, scheduler_top);
  __sanitizer_finish_switch_fiber(fake_stack, nullptr, nullptr);
}

void fiber_main() {
  __sanitizer_finish_switch_fiber(nullptr, &scheduler_stack, &scheduler_stack_bytes);
  for (;;) {
    current_kernel(&current->ids);
    suspend(State::Done);
  }
}

void give_stack(Fiber& fiber) {
  void* stack = mmap(nullptr, kStackBytes, PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (stack == MAP_FAILED) fail("no memory for a thread's stack");
  fiber.stack = static_cast<char*>(stack);
  // Staggered, or the tops of all stacks would share one set of the cache.
  const size_t stagger = 64 * ((&fiber - fibers.data()) % 64);
  void** return_address = reinterpret_cast<void**>(fiber.stack + kStackBytes - stagger) - 2;
  *return_address = reinterpret_cast<void*>(fiber_main);
  fiber.top = return_address - kSavedRegisters;
}

void resume(Fiber& fiber) {
  if (fiber.stack == nullptr) give_stack(fiber);
  current = &fiber;
  void* fake_stack = nullptr;
  __sanitizer_start_switch_fiber(&fake_stack, fiber.stack, kStackBytes);
  switch_stack(&scheduler_top, fiber.top);
  __sanitizer_finish_switch_fiber(fake_stack, nullptr, nullptr);
}

State common_state(std::span<const Fiber> threads) {
  for (const Fiber& fiber : threads) {
    if (fiber.state != threads[0].state) fail("only some threads reached a barrier or a shuffle");
  }
  return threads[0].state;
}

void run_to_barrier(std::span<Fiber> lanes, bool backwards) {
  for (;;) {
    for (size_t i = 0; i < lanes.size(); ++i) resume(lanes[backwards ? lanes.size() - 1 - i : i]);
    if (common_state(lanes) != State::AtShuffle) return;
    for (size_t lane = 0; lane < lanes.size(); ++lane) {
      const size_t source = lane ^ lanes[lane].mask;
      if (lanes[lane].mask != lanes[0].mask) fail("a shuffle's mask differs between lanes");
      if (source >= lanes.size()) fail("a shuffle reads a lane that does not exist");
      lanes[lane].received = lanes[source].offered;
    }
  }
}

}  // namespace

void fail(const std::string& message) {
  std::fprintf(stderr, "%s\n", message.c_str());
  std::_Exit(1);
}

void run_threadgroup(Kernel kernel, const Ids& ids) {
  const auto [width, height, depth] = ids.threads;
  const std::span threads(fibers.data(), width * height * depth);
  for (uint32_t i = 0; i < threads.size(); ++i) {
    threads[i].ids = ids;
    threads[i].ids.place = {i % width, i / width % height, i / width / height};
  }
  current_kernel = kernel;
  const bool backwards = (ids.group[0] + ids.group[1] + ids.group[2]) % 2 == 1;
  const size_t simd_groups = (threads.size() + kSimdWidth - 1) / kSimdWidth;
  do {
    for (size_t i = 0; i < simd_groups; ++i) {
      const auto rest = threads.subspan(kSimdWidth * (backwards ? simd_groups - 1 - i : i));
      run_to_barrier(rest.first(std::min<size_t>(kSimdWidth, rest.size())), backwards);
    }
  } while (common_state(threads) != State::Done);
  for (const auto& variable : storage) std::free(variable.second.block);
  storage.clear();
}

extern "C" void emulated_barrier() { suspend(State::AtBarrier); }

extern "C" uint32_t emulated_shuffle_xor(uint32_t value, uint32_t mask) {
  current->offered = value;
  current->mask = mask;
  suspend(State::AtShuffle);
  return current->received;
}

// Memory with no more alignment than the variable declares, and nothing after its end.
extern "C" char* emulated_storage(uint32_t variable, size_t bytes, size_t alignment) {
  auto [entry, is_new] = storage.try_emplace(variable);
  Storage& memory = entry->second;
  if (is_new) {
    if (posix_memalign(&memory.block, 256, alignment + bytes) != 0) fail("no threadgroup memory");
    memory.start = static_cast<char*>(memory.block) + alignment;
    std::memset(memory.start, kUnwrittenByte, bytes);
  }
  return memory.start;
}

}  // namespace emulator
