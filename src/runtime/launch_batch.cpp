#include "runtime/launch_batch.h"

#include <algorithm>
#include <deque>

#include "host/streams.h"
#include "runtime/device.h"
#include "runtime/settings.h"

namespace strided {
namespace {

using Members = std::vector<const Call*>;
using Bindings = std::vector<gpu::BufferBinding>;

bool is_same_place(const gpu::BufferBinding& a, const gpu::BufferBinding& b) {
  return a.array->data_shared_ptr() == b.array->data_shared_ptr() &&
         a.offset_bytes == b.offset_bytes;
}

// What each member would bind for one launch of its own.
class Slots {
 public:
  Slots(Bindings all, size_t members)
      : all_(std::move(all)), members_(members), count_(all_.size() / members) {}

  [[nodiscard]] std::span<const gpu::BufferBinding> of(size_t member) const {
    return std::span(all_).subspan(member * count_, count_);
  }

  // A result that takes over an input shares its column, which leaves room for more members.
  [[nodiscard]] gpu::BatchLayout layout(const std::vector<bool>& is_given) const {
    gpu::BatchLayout layout{.column_of_slot = std::vector(count_, gpu::BatchLayout::kUnbound)};
    std::vector<size_t> first_slots;
    for (const bool shared : {true, false}) {
      layout.shared = static_cast<int>(first_slots.size());
      for (size_t slot = 0; slot < count_; ++slot) {
        if (is_given[slot] || is_shared(slot) != shared) continue;
        const auto is_twin = [&](size_t other) { return are_twins(slot, other); };
        const auto column = std::ranges::find_if(first_slots, is_twin) - first_slots.begin();
        if (column == std::ssize(first_slots)) {
          first_slots.push_back(slot);
          layout.written.push_back(false);
        }
        layout.column_of_slot[slot] = static_cast<int>(column);
        if (of(0)[slot].written) layout.written[column] = true;
      }
    }
    return layout;
  }

  // For `room` members, of which those from `end` on repeat the last.
  [[nodiscard]] Bindings bind(const gpu::BatchLayout& layout, size_t begin, size_t end,
                              size_t room) const {
    Bindings bindings(layout.shared + room * layout.own());
    for (size_t slot = 0; slot < count_; ++slot) {
      const int column = layout.column_of_slot[slot];
      if (column == gpu::BatchLayout::kUnbound) continue;
      for (size_t i = 0; i < room; ++i) {
        gpu::BufferBinding& binding = bindings[column + i * layout.step(column)];
        binding = of(std::min(begin + i, end - 1))[slot];
        binding.written = layout.written[column];
      }
    }
    return bindings;
  }

 private:
  [[nodiscard]] bool is_shared(size_t slot) const {
    for (size_t member = 1; member < members_; ++member) {
      if (!is_same_place(of(member)[slot], of(0)[slot])) return false;
    }
    return true;
  }

  [[nodiscard]] bool are_twins(size_t slot, size_t other) const {
    for (size_t member = 0; member < members_; ++member) {
      if (!is_same_place(of(member)[slot], of(member)[other])) return false;
    }
    return true;
  }

  Bindings all_;
  size_t members_;
  size_t count_;
};

// Gathers all the dispatches before it encodes any. Building a kernel or allocating may fail, and
// an update in place must not have run when the caller tries again.
class Encoding {
 public:
  explicit Encoding(const mx::Stream& stream) : stream_(stream), device_(device_for(stream)) {}

  // Their plans are alike.
  void add(const Members& members) {
    const std::vector<gpu::Kernel>& kernels = members[0]->plan->gpu_kernels;
    for (size_t kernel = 0; kernel < kernels.size(); ++kernel) {
      const int64_t each_bytes =
          ceil_div(kernels[kernel].scratch_bytes, gpu::kSectorBytes) * gpu::kSectorBytes;
      std::optional<mx::array> memory = allocate_scratch(each_bytes * std::ssize(members), stream_);
      const mx::array* scratch = memory ? &scratches_.emplace_back(std::move(*memory)) : nullptr;
      for (size_t launch = 0; launch < kernels[kernel].launches.size(); ++launch) {
        Launches launches;
        Bindings all;
        for (const Call* member : members) {
          const gpu::BufferBinding own{scratch, each_bytes * std::ssize(launches)};
          launches.push_back(&member->plan->gpu_kernels[kernel].launches[launch]);
          for (const auto& slot : launches.back()->slots)
            all.push_back(member->binding(slot, own, stream_));
        }
        add_launch(members, launches, {std::move(all), members.size()});
      }
      ++counters.launches[static_cast<int>(kernels[kernel].kind)];
    }
  }

  void encode() {
    for (Step& step : steps_) {
      const gpu::BuiltLaunch& launch = *step.launch;
      if (step.layout == nullptr) {
        encode_grid(launch.pipeline, step.bindings, step.arguments, launch.word_bytes,
                    launch.dispatches, stream_);
        continue;
      }
      gpu::encode({step.pipeline, step.bindings, step.arguments,
                   launch.dispatches.for_members(step.members), step.layout},
                  stream_);
      ++counters.dispatches;
    }
    for (const mx::array& scratch : scratches_) gpu::keep_alive(scratch, stream_);
  }

 private:
  using Launches = std::vector<const gpu::BuiltLaunch*>;

  struct Step {
    const gpu::BuiltLaunch* launch;
    Bindings bindings;
    std::vector<std::byte> arguments;
    // The rest are for a batched kernel.
    const gpu::BatchLayout* layout = nullptr;
    gpu::Pipeline pipeline{};
    uint32_t members = 1;
  };

  void add_launch(const Members& members, const Launches& launches, const Slots& slots) {
    if (members.size() > 1 && add_batched(members, launches, slots)) return;
    for (size_t i = 0; i < members.size(); ++i) {
      const gpu::BuiltLaunch& launch = *launches[i];
      Step& step = steps_.emplace_back(
          Step{&launch, {slots.of(i).begin(), slots.of(i).end()}, launch.arguments});
      members[i]->give_scalars(launch, step.arguments, stream_);
    }
  }

  // False if the device has no room for two members.
  bool add_batched(const Members& members, const Launches& launches, const Slots& slots) {
    const gpu::BuiltLaunch& launch = *launches[0];
    std::vector<std::byte> arguments = launch.arguments;
    std::vector<bool> is_given(launch.slots.size());
    for (size_t scalar = 0; scalar < launch.scalars.size(); ++scalar) {
      const std::optional<uint64_t> bits = common_bits(members, launches, slots, scalar);
      if (!bits) continue;
      launch.give(launch.scalars[scalar], *bits, arguments);
      is_given[launch.scalars[scalar].slot] = true;
    }
    const gpu::BatchLayout& layout = layouts_.emplace_back(slots.layout(is_given));
    const int room = layout.members_in(gpu::most_buffers(std::ssize(arguments), device_));
    const int64_t most = std::min<int64_t>(room, launch.dispatches.most_members());
    if (most < 2) return false;
    const std::optional<gpu::Pipeline> pipeline = launch.batched->pipeline_for(layout, device_);
    if (!pipeline) return false;
    for (size_t begin = 0; begin < members.size(); begin += most) {
      const size_t count = std::min<size_t>(most, members.size() - begin);
      // A slot must be bound even if no member uses it. A table may have gaps.
      const size_t bound = device_.dialect.has_buffer_table ? count : room;
      steps_.push_back({&launch, slots.bind(layout, begin, begin + count, bound), arguments,
                        &layout, *pipeline, static_cast<uint32_t>(count)});
    }
    return true;
  }

  // The members share their arguments, so a scalar can be there only if it is the same for all.
  [[nodiscard]] std::optional<uint64_t> common_bits(const Members& members,
                                                    const Launches& launches, const Slots& slots,
                                                    size_t scalar) const {
    const size_t slot = launches[0]->scalars[scalar].slot;
    const std::optional<uint64_t> bits = members[0]->bits_of(launches[0]->scalars[scalar], stream_);
    for (size_t i = 1; bits && i < members.size(); ++i) {
      if (!is_same_place(slots.of(i)[slot], slots.of(0)[slot]) &&
          members[i]->bits_of(launches[i]->scalars[scalar], stream_) != bits) {
        return std::nullopt;
      }
    }
    return bits;
  }

  mx::Stream stream_;
  gpu::Device device_;
  std::deque<mx::array> scratches_;
  std::deque<gpu::BatchLayout> layouts_;
  std::vector<Step> steps_;
};

void encode_all(std::span<const Call> calls, const mx::Stream& stream) {
  std::vector<Members> groups;
  for (const Call& call : calls) {
    if (call.plan->gpu_kernels.empty()) continue;
    const auto group = std::ranges::find_if(groups, [&](const Members& members) {
      return members.back()->plan == call.plan ||
             std::ranges::equal(members.back()->plan->gpu_kernels, call.plan->gpu_kernels,
                                gpu::are_alike);
    });
    (group == groups.end() ? groups.emplace_back() : *group).push_back(&call);
  }
  if (groups.empty()) return;
  Encoding encoding(stream);
  for (const Members& members : groups) encoding.add(members);
  encoding.encode();
}

void run_in_one_task(std::span<const Call> calls, const mx::Stream& stream) {
  struct Task {
    std::shared_ptr<const RegionPlan> plan;
    size_t begin, end;  // of its addresses
  };
  std::vector<Task> tasks;
  std::vector<std::byte*> addresses;
  for (const Call& call : calls) {
    if (call.plan->cpu_kernels.empty()) continue;
    const size_t begin = addresses.size();
    call.add_addresses(addresses, stream);
    tasks.push_back({call.plan, begin, addresses.size()});
    for (const KernelKind kind : call.plan->kinds) ++counters.launches[static_cast<int>(kind)];
  }
  if (tasks.empty()) return;
  run_on_stream(stream, [tasks = std::move(tasks), addresses = std::move(addresses)] {
    for (const auto& [plan, begin, end] : tasks) {
      for (const auto& kernel : plan->cpu_kernels)
        cpu::run(*kernel, std::span(addresses).subspan(begin, end - begin));
    }
  });
}

}  // namespace

void launch_batch(std::span<const Call> calls, const mx::Stream& stream) {
  for (const Call& call : calls) call.place_outputs(stream);
  encode_all(calls, stream);
  run_in_one_task(calls, stream);
}

}  // namespace strided
