// The process's one thread pool.
#pragma once

namespace strided::cpu {

// The threads that share one run, the caller among them. The default is the size of the process's
// affinity mask.
inline constexpr int kMaxThreads = 1024;
int thread_count();
void set_thread_count(int count);

// Calls `work(context)` on this thread, and on up to `helpers` others that are free in time, then
// waits for those calls. So each call must keep taking jobs until none is left. Any number of
// threads may call this at once, and so may the child of a fork.
void run_in_parallel(int helpers, void (*work)(void*) noexcept, void* context) noexcept;

}  // namespace strided::cpu
