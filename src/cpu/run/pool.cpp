#include "cpu/run/pool.h"

#include <pthread.h>
#include <sched.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <mutex>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

namespace strided::cpu {
namespace {

// A thread polls for this long before it sleeps. It spans the gap between two evals from Python
// (permutes benchmark, EPYC), and waking a sleeper takes about as long as a 1 MiB op.
constexpr int64_t kPollMicroseconds = 200;

template <typename Condition>
bool poll(Condition is_met) {
  const auto deadline =
      std::chrono::steady_clock::now() + std::chrono::microseconds(kPollMicroseconds);
  while (!is_met()) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    std::this_thread::yield();
  }
  return true;
}

// A sleep on a lock that is held for nanoseconds would cost microseconds.
std::unique_lock<std::mutex> acquire(std::mutex& mutex) {
  std::unique_lock lock(mutex, std::defer_lock);
  if (!lock.try_lock() && !poll([&] { return lock.try_lock(); })) lock.lock();
  return lock;
}

class Pool {
 public:
  void run(int helpers, void (*work)(void*) noexcept, void* context) {
    Task task{work, context, helpers};
    post(task);
    work(context);
    withdraw(task);
    const auto finished = [&] { return task.running == 0; };
    if (poll(finished)) return;
    auto lock = acquire(mutex_);
    helper_finished_.wait(lock, finished);
  }

 private:
  struct Task {
    void (*work)(void*) noexcept;
    void* context;
    int vacancies;
    std::atomic<int> running = 0;
  };

  void post(Task& task) {
    const int helpers = task.vacancies;
    auto lock = acquire(mutex_);
    try {
      open_.push_back(&task);
      for (; threads_ < helpers; ++threads_) std::thread([this] { serve(); }).detach();
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): fewer threads do the work
    }
    has_open_ = !open_.empty();
    lock.unlock();
    for (int i = 0; i < helpers; ++i) posted_.notify_one();
  }

  void withdraw(Task& task) {
    const auto lock = acquire(mutex_);
    close(task);
  }

  void close(Task& task) {
    std::erase(open_, &task);
    has_open_ = !open_.empty();
  }

  [[noreturn]] void serve() {
    while (true) {
      const bool seen = poll([&] { return has_open_.load(); });
      auto lock = acquire(mutex_);
      if (seen && open_.empty()) continue;
      if (open_.empty()) posted_.wait(lock);
      if (open_.empty()) continue;
      Task& task = *open_.front();
      ++task.running;
      if (--task.vacancies == 0) close(task);
      lock.unlock();
      task.work(task.context);
      lock = acquire(mutex_);
      if (--task.running == 0) helper_finished_.notify_all();  // the task may be gone now
    }
  }

  std::mutex mutex_;
  std::condition_variable posted_;
  std::condition_variable helper_finished_;
  std::vector<Task*> open_;
  std::atomic<bool> has_open_ = false;
  int threads_ = 0;
};

// The pool is never destroyed, because joining its threads at exit can hang. The child of a fork
// has none of them, and perhaps a held lock, so it starts over in the same storage.
Pool& pool() {
  alignas(Pool) static std::byte storage[sizeof(Pool)];
  return *reinterpret_cast<Pool*>(storage);
}

void reset_pool() { new (&pool()) Pool; }

[[maybe_unused]] const int kForkHandler =
    (reset_pool(), pthread_atfork(nullptr, nullptr, reset_pool));

int default_thread_count() {
#ifdef __linux__
  if (cpu_set_t mask; sched_getaffinity(0, sizeof(mask), &mask) == 0) return CPU_COUNT(&mask);
#endif
  return std::clamp<int>(std::thread::hardware_concurrency(), 1, kMaxThreads);
}

std::atomic<int> chosen_thread_count = 0;

}  // namespace

void run_in_parallel(int helpers, void (*work)(void*) noexcept, void* context) noexcept {
  if (helpers == 0) return work(context);
  pool().run(helpers, work, context);
}

int thread_count() {
  if (int unset = 0; chosen_thread_count == unset) {
    chosen_thread_count.compare_exchange_strong(unset, default_thread_count());
  }
  return chosen_thread_count;
}

void set_thread_count(int count) {
  if (count < 1 || count > kMaxThreads) {
    throw std::invalid_argument("[mlx_strided] the thread count must be an integer from 1 to " +
                                std::to_string(kMaxThreads) + ", got " + std::to_string(count) +
                                ".");
  }
  chosen_thread_count = count;
}

}  // namespace strided::cpu
