// The thread pool, under concurrent callers and across fork.
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <thread>

#include "cpu/kernel.h"
#include "cpu/run/pool.h"
#include "random_case.h"
#include "reference.h"

namespace strided::test {
namespace {

constexpr int kThreads = 4;
constexpr unsigned kPatienceSeconds = 60;

// Whether the pool can have kThreads calls in flight together.
bool all_threads_arrive() {
  std::atomic<int> arrived = 0;
  const auto meet = [](void* context) noexcept {
    auto& count = *static_cast<std::atomic<int>*>(context);
    const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(kPatienceSeconds);
    for (++count; count < kThreads && std::chrono::steady_clock::now() < deadline;)
      std::this_thread::yield();
  };
  cpu::run_in_parallel(kThreads - 1, meet, &arrived);
  return arrived == kThreads;
}

void check_concurrent_callers(const Options& options) {
  std::mt19937_64 random(options.seed);
  for (int round = 0; round < 1 + options.effort / 10; ++round) {
    const Case test = random_case(random, 100000);
    cpu::set_thread_count(1);
    const std::vector<Buffer> wanted = run_case(test);
    cpu::set_thread_count(kThreads);
    std::atomic<int> wrong = 0;
    std::vector<std::thread> callers;
    for (int i = 0; i < 6; ++i) {
      callers.emplace_back(
          [&] { wrong += run_case(test) != wanted || run_case(test) != wanted ? 1 : 0; });
    }
    for (std::thread& caller : callers) caller.join();
    require(wrong == 0, "concurrent callers must get one thread's result" + describe(test));
  }
}

void check_bad_thread_counts() {
  for (const int count : {0, -1, 1 << 20}) {
    try {
      cpu::set_thread_count(count);
    } catch (const std::invalid_argument&) {
      continue;
    }
    require(false, "a thread count of " + std::to_string(count) + " must be refused");
  }
}

}  // namespace

void test_pool(const Options& options) {
  require(all_threads_arrive(), "helpers must join a task");
  std::this_thread::sleep_for(std::chrono::milliseconds(20));
  require(all_threads_arrive(), "sleeping helpers must wake");
  check_concurrent_callers(options);
  check_bad_thread_counts();
}

// Another thread keeps the pool busy, so the fork may come at any point of its work.
void test_fork(const Options&) {
  std::atomic<bool> stop = false;
  std::atomic<bool> started = false;
  std::thread busy([&] {
    all_threads_arrive();
    started = true;
    while (!stop) cpu::run_in_parallel(kThreads - 1, [](void*) noexcept {}, nullptr);
  });
  // GCC's ASan does not guard its own locks against a fork, and a thread holds them as it starts.
  while (!started) std::this_thread::yield();
  int failures = 0;
  for (int i = 0; i < 10; ++i) {
    const pid_t child = fork();
    if (child == 0) {
      alarm(2 * kPatienceSeconds);
      _exit(all_threads_arrive() ? 0 : 1);
    }
    int status = 1;
    waitpid(child, &status, 0);
    failures += status != 0 ? 1 : 0;
  }
  stop = true;
  busy.join();
  require(failures == 0, "the child of a fork must get a working pool");
}

}  // namespace strided::test
