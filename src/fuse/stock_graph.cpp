#include "fuse/stock_graph.h"

#include <algorithm>

#include "fuse/batch.h"
#include "fuse/forecast.h"
#include "host/internals.h"
#include "host/releases.h"

namespace strided {
namespace {

// Where `mx.compile` ends a kernel.
constexpr int kMaxDepth = 11;
constexpr size_t kMaxArrays = 24;

int depth_of(const mx::Compiled& compiled) {
  IdMap depths;
  int depth = 0;
  for (const mx::array& entry : tape_of(compiled)) {
    depth = 1;
    for (const mx::array& input : entry.inputs())
      depth = std::max(depth, depths.find(input.id()) + 1);
    depths.insert(entry.id(), depth);
  }
  return depth;
}

// Of a node that has no meaning to us, such as one of a dtype that we do not know.
bool is_free(const mx::array& node) {
  const Meaning* const meaning = look_up(node.primitive());
  const std::string_view name = stock_name(node.primitive());
  return meaning != nullptr ? !writes_memory(meaning->kind)
                            : name == "Split" || name.starts_with("View");
}

// The input that an output of the node is, if it only passes its inputs on.
const mx::array* passed_on(const mx::array& output) {
  const std::string_view name = stock_name(output.primitive());
  const std::vector<mx::array>& inputs = output.inputs();
  if (name == "CustomTransforms")
    return &inputs[inputs.size() - 1 - output.siblings().size() + output.sibling_position()];
  return name == "Depends" ? &inputs[output.sibling_position()] : nullptr;
}

}  // namespace

int64_t StockGraph::Value::bytes() const {
  int64_t total = item_bytes;
  for (size_t axis = 0; axis < shape.size(); ++axis)
    total *= strides[axis] == 0 ? std::min(shape[axis], 1) : shape[axis];
  return total;
}

int StockGraph::add_value(Words shape, int64_t item_bytes, int maker) {
  values_.push_back({{shape.begin(), shape.end()}, row_major_strides(shape), item_bytes, maker});
  return static_cast<int>(values_.size()) - 1;
}

int StockGraph::value_of(const mx::array& array) {
  if (const int known = numbers_.find(array.id()); known != IdMap::kAbsent) return known;
  if (const Pick* pick = is_pending(array) ? Pick::of(array) : nullptr) {
    const auto batch = batches_.find(array.inputs()[0].id());
    if (batch != batches_.end()) return batch->second[pick->first() + array.sibling_position()];
  }
  const int value = add_value(shape_of(array), static_cast<int64_t>(array.itemsize()), kNone);
  values_[value].strides = strides_of_(array);
  return numbers_.insert(array.id(), value);
}

void StockGraph::add_step(Step step) {
  for (const int operand : step.operands) {
    Value& value = values_[operand];
    if (value.uses++ == 0) value.first_user = static_cast<int>(steps_.size());
    for (size_t made = step.result; made < values_.size(); ++made)
      values_[made].level = std::max(values_[made].level, value.level + 1);
  }
  step.node = nodes_;
  steps_.push_back(std::move(step));
}

void StockGraph::add(const mx::array& node) {
  const int stream = node.primitive().stream().index;
  const Arrays outputs = node.outputs();
  std::vector<int> operands;
  for (const mx::array& input : node.inputs()) operands.push_back(value_of(input));
  if (const Batch* batch = Batch::of(node)) {
    std::vector<int>& results = batches_[node.id()];
    for (const Batch::Member& member : batch->members()) {
      std::vector<int> inputs;
      for (const int input : member.inputs) inputs.push_back(operands[input]);
      std::ranges::copy(add_region(member.primitive->region(), inputs, stream),
                        std::back_inserter(results));
    }
  } else if (const Strided* own = Strided::of(node)) {
    const std::vector<int> results = add_region(own->region(), operands, stream);
    for (size_t i = 0; i < outputs.size(); ++i) numbers_.insert(outputs[i].id(), results[i]);
  } else if (const std::optional<Meaning> meaning = meaning_of(node)) {
    std::vector<int32_t> params;
    read_params(node, meaning->kind, params);
    const Node op{meaning->kind, meaning->op,    to_dtype(node.dtype()),
                  operands,      shape_of(node), params};
    numbers_.insert(node.id(), add_op(op, stream));
  } else if (passed_on(node) != nullptr) {
    for (const mx::array& output : outputs)
      numbers_.insert(output.id(), value_of(*passed_on(output)));
  } else {
    add_opaque(node, std::move(operands));
  }
  ++nodes_;
}

std::vector<int> StockGraph::add_region(const Region& region, const std::vector<int>& inputs,
                                        int stream) {
  std::vector<int> made;
  for (Node op : region.nodes()) {
    if (op.kind == NodeKind::Results) break;
    std::vector<int32_t> operands;
    for (const int arg : op.args) operands.push_back(made[arg]);
    op.args = operands;
    made.push_back(op.kind == NodeKind::Input ? inputs[op.params[0]] : add_op(op, stream));
  }
  std::vector<int> results;
  for (const int result : region.results()) results.push_back(made[result]);
  return results;
}

// The op's arguments are values.
int StockGraph::add_op(const Node& op, int stream) {
  if (op.kind == NodeKind::StopGradient ||
      (op.kind == NodeKind::Broadcast && std::ranges::equal(op.shape, values_[op.args[0]].shape)))
    return op.args[0];
  RegionCode key{stream};
  append(key, op);
  const auto [known, is_new] = made_.try_emplace(std::move(key), kNone);
  if (!is_new) return known->second;
  const int number = known->second =
      add_value(op.shape, item_bytes(op.dtype.type), static_cast<int>(steps_.size()));
  Value& result = values_[number];
  std::optional<Dims> strides;
  if (!writes_memory(op.kind) || op.kind == NodeKind::Contiguous)
    strides = strides_of_view(op, values_[op.args[0]].shape, values_[op.args[0]].strides);
  if (strides) result.strides = *strides;
  add_step({.operands = {op.args.begin(), op.args.end()},
            .result = number,
            .stream = stream,
            .depth = is_elementwise(op.kind) || op.kind == NodeKind::Broadcast ? 1 : 0,
            .alone = strides || op.size() == 0 ? Work{} : work_of(op, result)});
  return number;
}

Work StockGraph::work_of(const Node& op, const Value& result) const {
  int64_t read = 0;
  for (const int operand : op.args) read += values_[operand].bytes();
  if (op.kind >= NodeKind::Gather && op.kind <= NodeKind::DynamicSlice) {
    const int64_t source = values_[op.args[0]].bytes();
    read += std::min(source, result.bytes()) - source;
  }
  if (updates(op.kind)) {
    const Value& base = values_[op.args[0]];
    const bool has_starts = op.kind == NodeKind::DynamicUpdate;
    const Value& update = values_[has_starts ? op.args[1] : op.args.back()];
    const int64_t written =
        volume(Dims(update.shape.begin(), update.shape.end())) * base.item_bytes;
    return base.bytes() == result.bytes() ? Work{1, read - base.bytes() + written}
                                          : Work{2, read + result.bytes() + written};
  }
  // A copy for each piece. A pad's are the fill and the operand.
  return {is_piecewise(op.kind) ? std::ssize(op.args) : 1, read + result.bytes()};
}

void StockGraph::add_opaque(const mx::array& node, std::vector<int> operands) {
  Step step{.operands = std::move(operands), .stream = node.primitive().stream().index};
  int64_t bytes = 0;
  for (const mx::array& output : node.outputs()) {
    const int value = add_value(shape_of(output), static_cast<int64_t>(output.itemsize()),
                                static_cast<int>(steps_.size()));
    if (is_split(node)) values_[value].strides = values_[step.operands[0]].strides;
    if (step.result == kNone) step.result = value;
    numbers_.insert(output.id(), value);
    bytes += values_[value].bytes();
  }
  if (bytes > 0 && !is_free(node)) {
    for (const int operand : step.operands) bytes += values_[operand].bytes();
    step.alone = {1, bytes};
  }
  // A function that is compiled already is traced again as a part of its caller.
  const mx::Compiled* compiled = as_compiled(node.primitive());
  if (compiled != nullptr && node.siblings().empty()) step.depth = depth_of(*compiled);
  add_step(std::move(step));
}

// Takes in each elementwise op all of whose uses are in the chain.
void StockGraph::extend(Chain& chain, Step& step, int depth) {
  step.is_fused = true;
  if (values_[step.result].is_root || &step == chain.last) chain.writes.push_back(step.result);
  for (const int operand : step.operands) {
    const Value& value = values_[operand];
    if (++chain.reads[operand] < value.uses || value.maker == kNone) continue;
    Step& maker = steps_[value.maker];
    if (maker.depth == 0 || depth + maker.depth > kMaxDepth || maker.stream != step.stream ||
        chain.reads.size() > kMaxArrays ||
        (value.is_root && value.shape != values_[chain.last->result].shape))
      continue;
    chain.reads.erase(operand);
    extend(chain, maker, depth + maker.depth);
  }
}

// Through other kernels. A search of the graph would take quadratic time.
bool StockGraph::may_need(const Chain& chain, const Value& value) const {
  return value.uses > 0 && std::ranges::any_of(chain.reads, [&](const auto& read) {
           const Value& operand = values_[read.first];
           return operand.level > value.level && operand.maker >= value.first_user;
         });
}

// Moves the chain into a later one of its shape, if that is all its users, or is its sibling.
bool StockGraph::merge(const Chain& chain, Chain& later) const {
  const Value& result = values_[chain.last->result];
  const Value& other = values_[later.last->result];
  if (result.shape != other.shape || chain.last->stream != later.last->stream) return false;
  Chain both = later;
  both.writes.insert(both.writes.end(), chain.writes.begin(), chain.writes.end());
  for (const auto& [value, reads] : chain.reads) both.reads[value] += reads;
  if (const auto read = both.reads.extract(chain.last->result)) {
    if (read.mapped() < result.uses || later.writes.size() < 2) return false;
    if (!result.is_root) std::erase(both.writes, chain.last->result);
  } else if (result.is_root != other.is_root || may_need(later, result)) {
    return false;
  }
  if (both.reads.size() + both.writes.size() >= kMaxArrays) return false;
  later = std::move(both);
  return true;
}

std::vector<StockGraph::Chain> StockGraph::find_chains() {
  std::vector<Chain> chains;
  std::unordered_map<int, size_t> nearest_readers;  // of each value that is not a scalar
  for (auto step = steps_.rbegin(); step != steps_.rend(); ++step) {
    if (step->is_fused || step->depth == 0 || step->alone.launches == 0) continue;
    Chain chain{&*step};
    extend(chain, *step, step->depth);
    size_t number = chains.size();
    const auto merges_at = [&](int value) {
      const auto reader = nearest_readers.find(value);
      if (reader == nearest_readers.end() || !merge(chain, chains[reader->second])) return false;
      number = reader->second;
      return true;
    };
    if (!kCompilesSiblings ||
        !(merges_at(step->result) ||
          std::ranges::any_of(chain.reads, merges_at, &std::pair<const int, int>::first)))
      chains.push_back(chain);
    for (const auto& [value, reads] : chain.reads) {
      if (values_[value].bytes() > values_[value].item_bytes) nearest_readers[value] = number;
    }
  }
  return chains;
}

std::vector<Work> StockGraph::compiled_work(ArrayRefs roots) {
  for (const mx::array* root : roots) {
    const int value = value_of(*root);
    values_[value].is_root = true;
  }
  std::vector<Work> shares(nodes_);
  for (const Chain& chain : find_chains()) {
    Work& share = shares[chain.last->node];
    ++share.launches;
    for (const auto& [value, reads] : chain.reads) share.bytes += values_[value].bytes();
    for (const int value : chain.writes) share.bytes += values_[value].bytes();
  }
  for (const Step& step : steps_) {
    if (step.is_fused) continue;
    shares[step.node].launches += step.alone.launches;
    shares[step.node].bytes += step.alone.bytes;
  }
  return shares;
}

}  // namespace strided
