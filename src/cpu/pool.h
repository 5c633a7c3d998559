// The process's one thread pool.
#pragma once

namespace strided::cpu {

// Calls `work(context)` on this thread, and on up to `helpers` others that are free in time, then
// waits for those calls. So each call must keep taking jobs until none is left. Any number of
// threads may call this at once, and so may the child of a fork.
void share_work(int helpers, void (*work)(void*) noexcept, void* context) noexcept;

}  // namespace strided::cpu
