#include "fuse/batch.h"

#include <algorithm>

#include "host/id_map.h"
#include "host/internals.h"
#include "host/memory.h"
#include "runtime/launch_batch.h"

namespace strided {
namespace {

// Each node costs the host time to evaluate, and each pair of siblings time to build. On a CPU the
// sum is least from 6 to 12, where it is two thirds of what it is at 1.
constexpr int64_t kResultsInPick = 8;

// Of one call. Several may be pending, and they share the primitive.
struct Results {
  Arrays arrays;
  std::vector<bool> is_picked;
};

// MLX holds a node's inputs until its work is done, which would keep a result that has taken one
// over from being donated in turn.
void forget_donated(std::span<const Call> calls, const std::vector<Batch::Member>& members,
                    mx::array& batch) {
  mx::array nothing({0}, mx::uint8, nullptr, {});
  nothing.set_data(mx::allocator::malloc(0));
  for (size_t i = 0; i < calls.size(); ++i) {
    if (calls[i].plan->kinds.empty()) continue;  // a view
    for (const RegionPlan::Result& result : calls[i].plan->results) {
      if (result.layout.buffer < std::ssize(members[i].inputs))
        batch.inputs()[members[i].inputs[result.layout.buffer]] = nothing;
    }
  }
}

}  // namespace

Arrays Batch::replace(const Arrays& nodes) {
  Arrays inputs;
  IdMap places;
  std::vector<Member> members;
  for (const mx::array& node : nodes) {
    Member& member = members.emplace_back(
        Member{.primitive = std::static_pointer_cast<const Strided>(node.primitive_ptr())});
    for (const mx::array& input : node.inputs()) {
      member.inputs.push_back(places.insert(input.id(), static_cast<int>(inputs.size())));
      if (member.inputs.back() == std::ssize(inputs)) inputs.push_back(input);
    }
    for (const mx::array& output : node.outputs())
      member.results.push_back({output.shape(), output.dtype()});
  }
  const mx::Stream stream = nodes[0].primitive().stream();
  const mx::array batch({0}, mx::uint8, std::make_shared<Batch>(stream, std::move(members)),
                        std::move(inputs));
  std::vector<mx::Shape> shapes;
  std::vector<mx::Dtype> dtypes;
  for (const Member& member : of(batch)->members()) {
    for (const Result& result : member.results) {
      shapes.push_back(result.shape);
      dtypes.push_back(result.dtype);
    }
  }
  Arrays picked;
  while (picked.size() < shapes.size()) {
    const auto first = std::ssize(picked);
    const auto end = std::min<int64_t>(first + kResultsInPick, std::ssize(shapes));
    const std::vector some(shapes.begin() + first, shapes.begin() + end);
    const Arrays outputs =
        mx::array::make_arrays(some, {dtypes.begin() + first, dtypes.begin() + end},
                               std::make_shared<Pick>(stream, first, some), {batch});
    picked.insert(picked.end(), outputs.begin(), outputs.end());
  }
  return picked;
}

void Batch::eval_gpu(const Arrays& inputs, Arrays& outputs) {
  const auto results = std::make_shared<Results>();
  Arrays operands;
  for (const Member& member : members_) {
    for (const int place : member.inputs) operands.push_back(inputs[place]);
    for (const auto& [shape, dtype] : member.results)
      results->arrays.emplace_back(shape, dtype, nullptr, Arrays{});
  }
  constexpr size_t kHolders = 2;  // of an input that one member reads: this node, and `operands`
  std::vector<Call> calls;
  calls.reserve(members_.size());
  std::span<const mx::array> unread = operands;
  std::span<mx::array> unwritten = results->arrays;
  for (const Member& member : members_) {
    const auto read = unread.first(member.inputs.size());
    const auto written = unwritten.first(member.results.size());
    calls.push_back(
        {member.primitive->executable().plan_for(read, kHolders, stream()), read, written});
    unread = unread.subspan(read.size());
    unwritten = unwritten.subspan(written.size());
  }
  results->is_picked.resize(results->arrays.size());
  attach(results, outputs[0]);
  launch_batch(calls, stream());
  forget_donated(calls, members_, outputs[0]);
}

// `mx.compile` copies a pending constant at each call, so a result may be picked again for as long
// as anything else holds the batch. One that is never picked stays until the work is done.
void Pick::eval_gpu(const Arrays& inputs, Arrays& outputs) {
  Results& results = *static_cast<Results*>(attached_to(inputs[0]));
  for (size_t i = 0; i < outputs.size(); ++i) {
    outputs[i].copy_shared_buffer(results.arrays[first_ + i]);
    results.is_picked[first_ + i] = true;
  }
  if (use_count(inputs[0]) > std::ssize(outputs)) return;
  const mx::array nothing({0}, mx::uint8, nullptr, {});
  for (size_t i = 0; i < results.arrays.size(); ++i) {
    if (results.is_picked[i]) results.arrays[i] = nothing;
  }
}

}  // namespace strided
