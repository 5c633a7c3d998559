#include "fuse/early_release.h"

#include <algorithm>
#include <limits>
#include <queue>

#include "fuse/run_order.h"
#include "mlx/ops.h"

namespace strided {
namespace {

// A wait costs the host a node, so the peak may exceed the least by this much.
constexpr double kSpareShare = 0.03;
constexpr double kMinSpareBytes = 256 << 10;
// A result this many times smaller than what it reads is worth making early.
constexpr double kMinShrinking = 4;
// A wait changes MLX's order, which may then call for more.
constexpr int kMaxRounds = 3;

// A node, and the buffer that it makes.
struct Task {
  double bytes = 0;
  int buffer = RunOrder::kOutside;  // the task that makes what its result lies in
  bool is_kept = false;
  std::vector<int> reads;    // buffers, each once; a view reads none
  std::vector<int> readers;  // of its buffer, ascending
  int makers = 0;
};

std::vector<Task> tasks_of(const RunOrder& order) {
  std::vector<Task> tasks(order.size());
  const auto buffer_of = [&](const mx::array& array) {
    const int maker = order.maker_of(array);
    return maker == RunOrder::kOutside ? maker : tasks[maker].buffer;
  };
  for (int i = 0; i < order.size(); ++i) {
    const mx::array& node = order[i].node;
    Task& task = tasks[i];
    for (const int user : order[i].users) ++tasks[user].makers;
    task.buffer = is_view(node) ? buffer_of(node.inputs()[0]) : i;
    if (task.buffer != RunOrder::kOutside && order[i].is_kept) tasks[task.buffer].is_kept = true;
    if (task.buffer != i) continue;
    task.bytes = static_cast<double>(node.nbytes());
    for (const mx::array& sibling : node.siblings())
      task.bytes += static_cast<double>(sibling.nbytes());
    for (const mx::array& input : node.inputs()) {
      const int buffer = buffer_of(input);
      if (buffer == RunOrder::kOutside) continue;
      std::vector<int>& readers = tasks[buffer].readers;
      if (!readers.empty() && readers.back() == i) continue;
      readers.push_back(i);
      task.reads.push_back(buffer);
    }
  }
  return tasks;
}

// Follows MLX's order, but runs each task that saves memory as soon as it can run.
class Rehearsal {
 public:
  Rehearsal(const RunOrder& order, const std::vector<Task>& tasks)
      : order_(order), tasks_(tasks), is_done_(tasks.size()) {
    for (const Task& task : tasks) {
      makers_left_.push_back(task.makers);
      readers_left_.push_back(static_cast<int>(task.readers.size()));
    }
  }

  // Calls `wait(task, earlier)` where MLX's own order would hold more than `limit` bytes. It says
  // whether the task now waits for the others. Returns the peak of the better order.
  double run(double limit, const auto& wait) {
    for (now_ = 0; now_ < order_.size(); ++now_) {
      for (; !overdue_.empty() && overdue_.top().first < now_; overdue_.pop())
        overdue_bytes_ -= tasks_[overdue_.top().second].bytes;
      if (is_done_[now_]) continue;
      if (tasks_[now_].bytes > 0 && live_ + tasks_[now_].bytes + overdue_bytes_ > limit &&
          wait(now_, overdue_readers())) {
        overdue_ = {};
        overdue_bytes_ = 0;
      }
      for (std::vector<int> ready{now_}; !ready.empty();) {
        const int task = ready.back();
        ready.pop_back();
        if (is_done_[task] || (task != now_ && !saves_memory(tasks_[task]))) continue;
        finish(task);
        for (const int user : order_[task].users) {
          if (--makers_left_[user] == 0) ready.push_back(user);
        }
        // The one reader that is left would now free the buffer.
        for (const int buffer : tasks_[task].reads) {
          if (readers_left_[buffer] != 1) continue;
          std::ranges::copy_if(tasks_[buffer].readers, std::back_inserter(ready),
                               [&](int reader) { return makers_left_[reader] == 0; });
        }
      }
    }
    return peak_;
  }

 private:
  [[nodiscard]] bool saves_memory(const Task& task) const {
    double freed = 0;
    for (const int buffer : task.reads) {
      if (tasks_[buffer].is_kept) continue;
      if (tasks_[buffer].bytes >= task.bytes * kMinShrinking) return true;
      if (readers_left_[buffer] == 1) freed += tasks_[buffer].bytes;
    }
    return freed >= task.bytes;
  }

  void finish(int task) {
    is_done_[task] = true;
    peak_ = std::max(peak_, live_ += tasks_[task].bytes);
    for (const int number : tasks_[task].reads) {
      const Task& buffer = tasks_[number];
      if (--readers_left_[number] > 0 || buffer.is_kept) continue;
      live_ -= buffer.bytes;
      if (buffer.readers.back() <= now_) continue;
      overdue_.emplace(buffer.readers.back(), number);
      overdue_bytes_ += buffer.bytes;
    }
  }

  [[nodiscard]] std::vector<int> overdue_readers() const {
    std::vector<int> readers;
    for (auto buffers = overdue_; !buffers.empty(); buffers.pop()) {
      const std::vector<int>& all = tasks_[buffers.top().second].readers;
      readers.insert(readers.end(), std::ranges::upper_bound(all, now_), all.end());
    }
    std::ranges::sort(readers);
    readers.erase(std::unique(readers.begin(), readers.end()), readers.end());
    return readers;
  }

  const RunOrder& order_;
  const std::vector<Task>& tasks_;
  std::vector<bool> is_done_;
  std::vector<int> makers_left_;
  std::vector<int> readers_left_;
  int now_ = 0;
  double live_ = 0;
  double peak_ = 0;
  // The buffers that are free here and not yet in MLX's order, each after its last reader there.
  using Overdue = std::pair<int, int>;
  std::priority_queue<Overdue, std::vector<Overdue>, std::greater<>> overdue_;
  double overdue_bytes_ = 0;
};

// Through one of its inputs. A wait for another stream would stall this one.
bool make_wait(const RunOrder& order, int task, const std::vector<int>& earlier) {
  const mx::array& node = order[task].node;
  const auto shares_stream = [&](const mx::array& other) {
    return is_pending(other) && other.primitive().stream() == node.primitive().stream();
  };
  Arrays awaited;
  for (const int other : earlier) {
    if (shares_stream(order[other].node)) awaited.push_back(order[other].node);
  }
  const auto slot = std::ranges::find_if(node.inputs(), shares_stream) - node.inputs().begin();
  if (slot == std::ssize(node.inputs())) return false;
  if (awaited.empty()) return true;
  const mx::array later = mx::depends({node.inputs()[slot]}, awaited)[0];
  for (mx::array& output : node.outputs()) output.inputs()[slot] = later;
  return true;
}

}  // namespace

void release_early(ArrayRefs roots, const Walk::Rules& rules) {
  bool changed = true;
  for (int round = 0; round < kMaxRounds && changed; ++round) {
    const RunOrder order(roots, rules);
    const std::vector<Task> tasks = tasks_of(order);
    const double least = Rehearsal(order, tasks)
                             .run(std::numeric_limits<double>::infinity(),
                                  [](int, const std::vector<int>&) { return false; });
    changed = false;
    Rehearsal(order, tasks)
        .run(least + std::max(least * kSpareShare, kMinSpareBytes),
             [&](int task, const std::vector<int>& earlier) {
               const bool waits = make_wait(order, task, earlier);
               changed = changed || waits;
               return waits;
             });
  }
}

}  // namespace strided
