#include "fuse/region_writer.h"

#include <algorithm>
#include <stdexcept>
#include <utility>

#include "fuse/summary.h"
#include "host/internals.h"
#include "host/memory.h"
#include "host/nodes.h"
#include "mlx/ops.h"
#include "runtime/settings.h"

namespace strided {
namespace {

// Inputs this far apart are not checked for being one array, which keeps lowering linear.
constexpr ptrdiff_t kInputsCompared = 64;

// An mx::array is a handle to a shared node, so its constness says nothing about the node.
mx::array& handle(const Walk::Vertex& vertex) { return const_cast<mx::array&>(*vertex.array); }

void broadcast_with(mx::Shape& shape, const mx::Shape& other) {
  while (shape.size() < other.size()) shape.insert(shape.begin(), 1);
  const size_t added = shape.size() - other.size();
  for (size_t axis = 0; axis < other.size(); ++axis) {
    if (other[axis] != 1) shape[added + axis] = other[axis];
  }
}

// Where a gather's one slice starts, if the host has its indices. Python's `x[0]` is such a gather.
std::optional<std::vector<int32_t>> constant_starts(const Walk::Vertex& vertex) {
  if (vertex.summary.form != Summary::Stock || vertex.summary.meaning.kind != NodeKind::Gather)
    return std::nullopt;
  const mx::array& array = *vertex.array;
  const mx::array& source = array.inputs()[0];
  std::vector<int32_t> starts(source.ndim());
  const mx::array* index = &source;
  for (const int axis : as<mx::Gather>(array).state().first) {
    ++index;
    const auto bits = index->size() == 1 && index->itemsize() == 4
                          ? bits_on_host(*index, index->offset(), 4)
                          : std::nullopt;
    if (!bits) return std::nullopt;
    auto start =
        index->dtype() == mx::int32 ? static_cast<int32_t>(*bits) : static_cast<int64_t>(*bits);
    if (start < 0) start += source.shape(axis);
    const int length = shape_of(array).last(source.ndim())[axis];
    starts[axis] = static_cast<int32_t>(std::clamp<int64_t>(start, 0, source.shape(axis) - length));
  }
  return array.size() == 0 ? std::nullopt : std::optional(starts);
}

// Whether the node writes a few whole rows of an array, as into a KV cache. The next such write
// starts elsewhere, and would take longer to plan than to run.
bool updates_rows(const Node& node, const mx::array& update) {
  constexpr size_t kMaxBytes = size_t{4} << 20;
  return node.kind == NodeKind::SliceUpdate && (node.op == kAssign || node.op == Op::Add) &&
         std::ranges::count(node.params.last(node.rank()), 1) == node.rank() && node.rank() > 1 &&
         update.size() != 0 && std::cmp_less(update.size(), node.size()) &&
         update.nbytes() <= kMaxBytes && update.shape().back() == node.shape.back();
}

}  // namespace

bool ends_row_major(const Node& root) {
  return root.kind == NodeKind::Contiguous && root.params[0] == 0;
}

const RegionCode& RegionWriter::write(Walk& walk, std::span<const int> members, bool row_major) {
  walk_ = &walk;
  members_ = members;
  code_.clear();
  owners_.clear();
  inputs_.clear();
  if (node_of_vertex_.size() < walk.vertices.size()) {
    node_of_vertex_.resize(walk.vertices.size(), kUnwritten);
  }
  Node last{};
  bool has_constant_index = false;
  bool only_views = true;
  for (auto member = members.rbegin(); member != members.rend(); ++member) {
    const Walk::Vertex& vertex = walk.vertices[*member];
    args_.clear();
    const auto starts = constant_starts(vertex);
    const mx::array* slot = vertex.array->inputs().data();
    for (const int input : walk.inputs(*member).first(starts ? 1 : vertex.edge_count)) {
      const int node = input == Walk::kNotPending ? kUnwritten : node_of_vertex_[input];
      args_.push_back(node == kUnwritten ? write_input(*slot, input) : node);
      ++slot;
    }
    if (vertex.summary.form == Summary::Stock)
      last = starts ? write_constant_index(*member, *starts) : write_stock(*member);
    has_constant_index = has_constant_index || starts;
    only_views = only_views && (starts || !writes_memory(vertex.summary.meaning.kind));
    if (vertex.summary.form == Summary::Lowered) last = write_lowered(*member);
    if (vertex.summary.form == Summary::Compiled) last = write_compiled(*member);
    node_of_vertex_[*member] = last_node();
  }
  for (const int member : members) node_of_vertex_[member] = kUnwritten;

  // A view that outlives the graph would keep the whole of what MLX copies a part of.
  const Walk::Vertex& top = walk.vertices[members[0]];
  if (has_constant_index && only_views && (top.uses > top.references || top.is_root))
    row_major = true;
  if (row_major && !ends_row_major(last)) {
    const int32_t root = last_node();
    const int32_t allow_column_major = 0;
    write_node(
        {NodeKind::Contiguous, {}, last.dtype, {&root, 1}, last.shape, {&allow_column_major, 1}},
        members[0]);
  }
  return code_;
}

int RegionWriter::write_node(const Node& node, int owner) {
  append(code_, node);
  owners_.push_back(owner);
  return last_node();
}

int RegionWriter::write_input(const mx::array& slot, int vertex) {
  const auto count = static_cast<int32_t>(inputs_.size());
  for (ptrdiff_t i = count - 1; i >= 0 && i >= count - kInputsCompared; --i) {
    if (inputs_[i].slot->id() == slot.id()) return inputs_[i].node;
  }
  const int node = write_node(
      {NodeKind::Input, {}, to_dtype(slot.dtype()), {}, shape_of(slot), {&count, 1}}, vertex);
  inputs_.push_back({&slot, vertex, node});
  return node;
}

Node RegionWriter::write_stock(int member) {
  const mx::array& array = *walk_->vertices[member].array;
  const auto [kind, op] = walk_->vertices[member].summary.meaning;
  read_params(array, kind, params_);
  const Node node{kind, op, to_dtype(array.dtype()), args_, shape_of(array), params_};
  if (member == members_[0] && updates_rows(node, array.inputs().back()) &&
      std::ranges::count(inputs_, args_[0], &Input::node) > 0)
    return write_update_at_any_start(member);
  write_node(node, member);
  return node;
}

Node RegionWriter::write_constant_index(int member, const std::vector<int32_t>& starts) {
  const mx::array& array = *walk_->vertices[member].array;
  params_ = starts;
  params_.resize(2 * starts.size(), 1);
  const Dtype dtype = to_dtype(array.dtype());
  args_[0] = write_node(
      {NodeKind::Slice, {}, dtype, args_, shape_of(array).last(starts.size()), params_}, member);
  const Node node{NodeKind::Squeeze, {}, dtype, args_, shape_of(array), {}};
  write_node(node, member);
  return node;
}

Node RegionWriter::write_update_at_any_start(int member) {
  const mx::array& array = *walk_->vertices[member].array;
  inner_args_.clear();  // the axes
  std::vector<int32_t> starts;
  for (int axis = 0; axis < std::ssize(array.shape()); ++axis) {
    if (array.inputs()[1].shape(axis) == array.shape(axis)) continue;
    inner_args_.push_back(axis);
    starts.push_back(params_[axis]);
  }
  starts_.emplace(starts.begin(), mx::Shape{static_cast<int>(starts.size())});
  args_.push_back(write_input(*starts_, Walk::kNotPending));
  const Node node{NodeKind::DynamicUpdate, walk_->vertices[member].summary.meaning.op,
                  to_dtype(array.dtype()), args_,
                  shape_of(array),         inner_args_};
  write_node(node, member);
  return node;
}

Node RegionWriter::write_lowered(int member) {
  const Region& region = Strided::of(*walk_->vertices[member].array)->region();
  std::vector<int32_t> renamed;
  for (Node node : region.nodes()) {
    inner_args_.clear();
    for (const int arg : node.args) inner_args_.push_back(renamed[arg]);
    node.args = inner_args_;
    renamed.push_back(node.kind == NodeKind::Input ? args_[node.params[0]]
                                                   : write_node(node, member));
  }
  return region.root();
}

Node RegionWriter::write_compiled(int member) {
  const mx::array& array = *walk_->vertices[member].array;
  const mx::Compiled& compiled = *as_compiled(array.primitive());
  tape_values_.clear();
  for (size_t i = 0; i < args_.size(); ++i) {
    tape_values_.push_back({inputs_of(compiled)[i].id(), args_[i], array.inputs()[i].shape()});
  }
  Node node{};
  const Arrays& tape = tape_of(compiled);
  for (const mx::array& entry : tape) {
    const auto [kind, op] = *meaning_on_tape(entry);
    mx::Shape shape = has_fixed_shape(entry, kind) ? entry.shape() : mx::Shape{};
    inner_args_.clear();
    const TapeValue* first = nullptr;
    for (const mx::array& input : entry.inputs()) {
      const auto value = std::ranges::find(tape_values_, input.id(), &TapeValue::id);
      if (value == tape_values_.end()) {
        throw std::logic_error("[mlx_strided] a compiled step must follow its operands.");
      }
      broadcast_with(shape, value->shape);
      if (kind != NodeKind::Broadcast || first == nullptr) inner_args_.push_back(value->node);
      if (first == nullptr) first = &*value;
    }
    if (kind == NodeKind::Broadcast && shape == first->shape && &entry != &tape.back()) {
      tape_values_.push_back({entry.id(), first->node, shape});
      continue;
    }
    const TapeValue& value =
        tape_values_.emplace_back(TapeValue{entry.id(), last_node() + 1, shape});
    node = {
        kind, op, to_dtype(entry.dtype()), inner_args_, {value.shape.data(), value.shape.size()}};
    write_node(node, member);
  }
  return node;
}

void RegionWriter::replace(std::shared_ptr<const Executable> executable,
                           std::vector<Boundary> boundaries) {
  mx::array& root = handle(walk_->vertices[members_[0]]);
  const mx::Stream stream = root.primitive().stream();
  Arrays inputs;
  inputs.reserve(inputs_.size());
  for (const Input& input : inputs_) {
    // MLX must still see that no gradient goes to such an input. A cotangent of zeros is not the
    // same: it turns to NaN at sqrt(0), and a gather refuses one for its indices.
    const bool stops = executable->region.gradient_stops_before(input.node);
    const mx::array& slot =
        stops ? inputs.emplace_back(mx::stop_gradient(*input.slot, stream)).inputs()[0]
              : inputs.emplace_back(*input.slot);
    // The slot that the walk points at may be about to go.
    if (input.vertex != Walk::kNotPending) walk_->vertices[input.vertex].array = &slot;
  }
  // MLX frees a node that has no inputs far faster than it frees a graph.
  for (size_t i = members_.size() - 1; i > 0; --i) {
    handle(walk_->vertices[members_[i]]).inputs().clear();
  }
  root.inputs() = std::move(inputs);
  root.primitive_ptr() =
      std::make_shared<Strided>(stream, std::move(executable), std::move(boundaries));
  starts_.reset();
  counters.regions.fetch_add(1, std::memory_order_relaxed);
}

}  // namespace strided
