#include "cpu/run/tiles.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <cstring>
#include <memory>
#include <mutex>
#include <new>
#include <thread>
#include <utility>

#include "cpu/run/pool.h"
#include "cpu/run/workspace.h"

namespace strided::cpu {
namespace {

// With less work than this, a thread costs more to call than it saves (permutes benchmark, EPYC).
constexpr int64_t kMinWorkPerThread = 256 << 10;
constexpr int kMaxStretches = 32;

// Its pages cost nothing until they are touched.
struct alignas(kLineBytes) Scratch {
  std::byte bytes[kScratchBytes];
};

Scratch reserve;
std::mutex reserve_mutex;

// Null if there is no memory for it.
std::byte* thread_scratch() noexcept {
  thread_local std::unique_ptr<Scratch> scratch;
  if (!scratch) scratch.reset(new (std::nothrow) Scratch);
  return scratch ? scratch->bytes : nullptr;
}

// Scratch for a thread that must go on: its own, or else a turn at the process's one reserve.
struct SureScratch {
  std::byte* data = thread_scratch();
  std::unique_lock<std::mutex> turn;

  SureScratch() noexcept {
    if (data != nullptr) return;
    turn = std::unique_lock(reserve_mutex);
    data = reserve.bytes;
  }
};

// A job is one segment of the rows of one kept tile. In a phase, every job runs some passes.
struct Phase {
  const Plan& plan;
  Prefetch prefetch;
  Buffers buffers;
  std::byte* caller_scratch;
  int first_pass;
  int last_pass;
  int64_t segments;
  int64_t first_job = 0;
  int64_t jobs = plan.grid.kept_tiles() * segments;
  int threads = 1;
  // Each thread starts on a stretch of its own, the same from one op to the next: cores may not
  // share a cache. Then it helps with the others.
  int stretches = 1;
  std::array<std::atomic<int64_t>, kMaxStretches> taken{};

  // Where a segment leaves `totals`. The first segment's become the joined ones.
  [[nodiscard]] std::byte* partial(int64_t kept, int64_t segment, const Totals& totals) const {
    return caller_scratch + plan.partials_offset +
           (kept * plan.segments + segment) * plan.totals_bytes +
           (totals.offset - plan.totals_offset);
  }
};

// Runs a microkernel over all the totals of a tile.
void update(const Plan& plan, Microkernel microkernel, View totals, View first, View second) {
  const std::array views{View{totals.data, 0, 0}, totals, first, second};
  microkernel(views.data(), {1, {2, 3}}, 1, plan.rows.width);
}

View view_of(std::byte* data, const Totals& totals) {
  return {data, kChunkItems * totals.item_bytes, 0};
}

class Worker {
 public:
  Worker(Phase& phase, std::byte* scratch) : phase_(phase), plan_(phase.plan) {
    workspace_.movers = plan_.movers;
    workspace_.prefetch = phase.prefetch;
    workspace_.origins[kScratchBase] = scratch;
    workspace_.stream.tails = reinterpret_cast<Stream::Tail*>(scratch + plan_.tails_offset);
    // Constants are only read.
    workspace_.origins[kConstantsBase] =
        reinterpret_cast<std::byte*>(const_cast<uint64_t*>(plan_.constants.data()));
    for (size_t i = 0; i < plan_.buffers.size(); ++i) {
      const int buffer = plan_.buffers[i];
      workspace_.origins[kFirstOperandBase + i] =
          buffer == kNoBuffer ? nullptr : phase.buffers[buffer];
    }
  }

  void take_jobs(int home) {
    const int64_t length = ceil_div(phase_.jobs, phase_.stretches);
    for (int i = 0; i < phase_.stretches; ++i) {
      const int stretch = (home + i) % phase_.stretches;
      const int64_t start = stretch * length;
      take_stretch(phase_.taken[stretch], phase_.first_job + start,
                   std::min(length, phase_.jobs - start));
    }
    if (plan_.streams) plan_.movers->finish_stream(workspace_.stream);
  }

 private:
  void take_stretch(std::atomic<int64_t>& taken, int64_t start, int64_t jobs) {
    for (int64_t first = taken; first < jobs; first = taken) {
      // Long runs keep memory in order, and short ones at the end even out the finish.
      const int64_t count = phase_.threads == 1 ? jobs : ceil_div(jobs - first, 3);
      if (!taken.compare_exchange_weak(first, first + count)) continue;
      if (!std::exchange(started_, true)) {
        plan_.grid.locate(0, tiles_[0]);
        workspace_.tile = &tiles_[0];
        run_blocks(plan_.uniform_steps, {}, workspace_);
      }
      for (int64_t job = start + first; job < start + first + count; ++job) {
        run_job(job / phase_.segments, job % phase_.segments);
      }
    }
  }

  void enter(int64_t index, int64_t next_index) {
    workspace_.stream.runs = 0;
    if (index == indices_[current_]) return;
    if (index == indices_[1 - current_]) current_ = 1 - current_;
    const auto locate = [&](int slot, int64_t wanted) {
      if (std::exchange(indices_[slot], wanted) != wanted) plan_.grid.locate(wanted, tiles_[slot]);
      return &tiles_[slot];
    };
    workspace_.tile = locate(current_, index);
    workspace_.next_tile = locate(1 - current_, next_index);
    if (phase_.prefetch != Prefetch::None)
      workspace_.prefetcher.begin(plan_.footprints[workspace_.next_tile->shape], workspace_);
  }

  void run_job(int64_t kept, int64_t segment) {
    const int64_t per_row = plan_.grid.tiles_per_row();
    const int64_t final_tile = plan_.grid.kept_tiles() * per_row - 1;
    const auto start_of = [&](int64_t i) {
      return kept * per_row + i * (per_row / phase_.segments) +
             std::min(i, per_row % phase_.segments);
    };
    const int64_t first = start_of(segment);
    const int64_t end = start_of(segment + 1);
    const bool ends_with_rows = plan_.passes[phase_.last_pass].element_steps.refs.empty();
    const int last_walk = phase_.last_pass - (ends_with_rows ? 1 : 0);
    enter(first, std::min(first + 1, final_tile));
    run_transfers(plan_.row_loads, workspace_);
    for (int index = 0; index <= phase_.last_pass; ++index) {
      const Pass& pass = plan_.passes[index];
      run_blocks(pass.row_steps, plan_.rows, workspace_);
      if (index < phase_.first_pass) {
        for (const Totals& totals : pass.totals)
          copy(workspace_.scratch(totals.offset), phase_.partial(kept, 0, totals), totals);
        continue;
      }
      for (const Totals& totals : pass.totals) {
        const View identity{workspace_.at(totals.identity), 0, 0};
        update(plan_, totals.start, view_of(workspace_.scratch(totals.offset), totals), identity,
               identity);
      }
      if (pass.element_steps.refs.empty()) continue;
      for (int64_t tile = first; tile < end; ++tile) {
        const bool returns = tile + 1 == end && tile != first && index < last_walk;
        enter(tile, returns ? first : std::min(tile + 1, final_tile));
        run_transfers(pass.loads, workspace_);
        run_blocks(pass.element_steps, plan_.grid.shapes()[workspace_.tile->shape], workspace_);
        run_transfers(pass.stores, workspace_);
      }
      if (plan_.parts > 1) {
        for (const Totals& totals : pass.totals) join_parts(totals);
      }
      if (phase_.segments == 1) continue;
      for (const Totals& totals : pass.totals)
        copy(phase_.partial(kept, segment, totals), workspace_.scratch(totals.offset), totals);
    }
    if (phase_.last_pass + 1 == std::ssize(plan_.passes) && segment == 0)
      run_transfers(plan_.row_stores, workspace_);
  }

  // Gives each part the total of its row.
  void join_parts(const Totals& totals) {
    std::byte* const joined = workspace_.scratch(totals.offset);
    std::byte* const parts = workspace_.scratch(plan_.parts_offset);
    const int64_t item = totals.item_bytes;
    copy(parts, joined, totals);
    for (int64_t part = 1; part < plan_.parts; ++part) {
      update(plan_, totals.join, view_of(joined, totals), view_of(joined, totals),
             view_of(parts + part * item, totals));
    }
    const int64_t width = plan_.grid.shapes()[0].width;
    for (int64_t line = 0; line < plan_.rows.width; line += round_up(width, kChunkItems)) {
      for (int64_t column = 0; column < width; column += plan_.parts) {
        std::byte* const first = joined + (line + column) * item;
        for (int64_t part = 1; part < plan_.parts; ++part)
          std::memcpy(first + part * item, first, item);
      }
    }
  }

  void copy(std::byte* to, const std::byte* from, const Totals& totals) const {
    std::memcpy(to, from, plan_.rows.width * totals.item_bytes);
  }

  Phase& phase_;
  bool started_ = false;
  const Plan& plan_;
  Workspace workspace_;
  // The tile in hand and the next, which is then not located twice.
  std::array<Tile, 2> tiles_;
  std::array<int64_t, 2> indices_{-1, -1};
  int current_ = 0;
};

void run_phase(Phase& phase, int64_t work) {
  phase.threads =
      static_cast<int>(std::clamp<int64_t>(std::min(work / kMinWorkPerThread, phase.jobs), 1,
                                           phase.plan.is_serial ? 1 : thread_count()));
  phase.stretches = std::min(phase.threads, kMaxStretches);
  struct Call {
    Phase& phase;
    std::thread::id caller = std::this_thread::get_id();
  } call{phase};
  const auto work_on = [](void* context) noexcept {
    const auto& [shared, caller] = *static_cast<Call*>(context);
    if (caller == std::this_thread::get_id())
      return Worker(shared, shared.caller_scratch).take_jobs(0);
    static std::atomic<int> helpers = 0;
    thread_local const int number = helpers++;
    const int home = 1 + number % std::max(1, shared.stretches - 1);
    if (std::byte* scratch = thread_scratch()) Worker(shared, scratch).take_jobs(home);
  };
  run_in_parallel(phase.threads - 1, work_on, &call);
}

void join_segments(const Phase& phase) {
  for (const Totals& totals : phase.plan.passes[phase.last_pass].totals) {
    for (int64_t kept = 0; kept < phase.plan.grid.kept_tiles(); ++kept) {
      const View joined = view_of(phase.partial(kept, 0, totals), totals);
      for (int64_t segment = 1; segment < phase.segments; ++segment) {
        update(phase.plan, totals.join, joined, joined,
               view_of(phase.partial(kept, segment, totals), totals));
      }
    }
  }
}

}  // namespace

void run_plan(const Plan& plan, Prefetch prefetch, Buffers buffers) noexcept {
  const SureScratch scratch;
  const int last_pass = static_cast<int>(plan.passes.size()) - 1;
  if (plan.segments == 1) {
    Phase phase{plan, prefetch, buffers, scratch.data, 0, last_pass, 1};
    return run_phase(phase, plan.work);
  }
  for (int pass = 0; pass <= last_pass; ++pass) {
    const bool walks = !plan.passes[pass].element_steps.refs.empty();
    Phase phase{plan, prefetch, buffers, scratch.data, pass, pass, walks ? plan.segments : 1};
    run_phase(phase, walks ? plan.work : 0);
    join_segments(phase);
  }
}

double run_slice(const Plan& plan, Prefetch prefetch, Buffers buffers, int64_t slice,
                 int64_t slices) noexcept {
  const SureScratch scratch;
  const int last_pass = plan.segments == 1 ? static_cast<int>(plan.passes.size()) - 1 : 0;
  Phase phase{plan, prefetch, buffers, scratch.data, 0, last_pass, plan.segments};
  const int64_t all = phase.jobs;
  phase.first_job = all * slice / slices;
  phase.jobs = all * (slice + 1) / slices - phase.first_job;
  if (phase.jobs > 0) run_phase(phase, plan.work / slices);
  return static_cast<double>(phase.jobs) / static_cast<double>(all);
}

}  // namespace strided::cpu
