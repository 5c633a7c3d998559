// The emulated GPU: a process that serves Requests on stdin. It is apart from Python so that it can
// be sanitized, and so that a faulty kernel fails one test and not the whole run.
#include <dlfcn.h>
#include <pmmintrin.h>
#include <sanitizer/asan_interface.h>

#include <cstdio>
#include <cstdlib>
#include <memory>
#include <new>

#include "protocol.h"
#include "threadgroup.h"

extern "C" const char* __asan_default_options() {
  return "detect_leaks=0:detect_stack_use_after_return=0:redzone=2048:quarantine_size_mb=16:"
         "malloc_context_size=0:print_legend=0";
}

namespace emulator {
namespace {

constexpr std::align_val_t kBufferAlignment{256};  // of Metal's buffers

Request request;
std::array<char*, kSlots> memories;

Kernel load_kernel() {
  void* library = dlopen(request.library.data(), RTLD_NOW);
  void* function = library != nullptr ? dlsym(library, request.function.data()) : nullptr;
  if (function == nullptr) fail(dlerror());
  return reinterpret_cast<Kernel>(function);
}

// Last to first, so that a group that writes past its end spoils results that are already there.
void run_grid(Kernel kernel) {
  for (uint32_t z = request.groups[2]; z-- > 0;) {
    for (uint32_t y = request.groups[1]; y-- > 0;) {
      for (uint32_t x = request.groups[0]; x-- > 0;) {
        run_threadgroup(kernel, {{x, y, z}, {}, request.threads, request.groups});
      }
    }
  }
}

void serve() {
  for (int i = 0; i < request.memory_count; ++i) {
    const auto [bytes, skew, written] = request.memories[i];
    memories[i] = static_cast<char*>(operator new(skew + bytes, kBufferAlignment)) + skew;
    ASAN_POISON_MEMORY_REGION(memories[i] - skew, skew);
    if (std::fread(memories[i], 1, bytes, stdin) != bytes) fail("the request was cut short");
  }
  run_grid(load_kernel());
  std::putchar(0);
  for (int i = 0; i < request.memory_count; ++i) {
    if (request.memories[i].written) std::fwrite(memories[i], 1, request.memories[i].bytes, stdout);
    operator delete(memories[i] - request.memories[i].skew, kBufferAlignment);
  }
  std::fflush(stdout);
}

[[noreturn]] void fail_slot(uint32_t index, const char* problem) {
  fail("buffer(" + std::to_string(index) + ") " + problem);
}

}  // namespace

// The entry point asks for each buffer in its signature.
extern "C" char* emulated_slot(uint32_t index, bool writable, size_t least_bytes) {
  const Slot& slot = request.slots[index];
  if (!slot.bound) fail_slot(index, "is not bound");
  if (writable && !slot.output) fail_slot(index, "is writable, but is not bound as an output");
  if (!writable && slot.output) fail_slot(index, "is const, but is bound as an output");
  if (slot.offset + least_bytes > request.memories[slot.memory].bytes) {
    fail_slot(index, "is shorter than its type");
  }
  return memories[slot.memory] + slot.offset;
}

}  // namespace emulator

int main() {
  if (std::getenv("STRIDED_EMULATOR_FLUSH_SUBNORMALS") != nullptr) {
    _MM_SET_FLUSH_ZERO_MODE(_MM_FLUSH_ZERO_ON);
    _MM_SET_DENORMALS_ZERO_MODE(_MM_DENORMALS_ZERO_ON);
  }
  while (std::fread(&emulator::request, sizeof emulator::request, 1, stdin) == 1) emulator::serve();
}
