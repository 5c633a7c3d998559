#include "loop/bind.h"

#include <algorithm>
#include <cstdlib>
#include <numeric>
#include <utility>

#include "ir/space.h"
#include "loop/estimate.h"
#include "loop/rewrite.h"
#include "loop/simplify.h"

namespace strided {
namespace {

// A result of another shape than the loop's is row-major.
bool shares_layout(const Region& region, size_t result) {
  return std::ranges::equal(region.nodes()[region.results()[result]].shape, region.root().shape);
}

void bind_results(Loop& loop, const Part& part, const Layout& shared, const Region& region) {
  std::vector<Layout> layouts(region.results().size(), shared);
  for (size_t i = 0; i < layouts.size(); ++i) {
    layouts[i].buffer += static_cast<int>(i);
    if (!shares_layout(region, i)) layouts[i].strides = row_major_strides(region.stored_shape(i));
  }
  bind_stores(loop, part, layouts);
}

// Dense strides with the axes nested in `order`, outermost first. Other axes get stride 0.
Dims dense_strides(const Dims& shape, const std::vector<int>& order) {
  Dims strides(shape.size());
  int64_t stride = 1;
  for (auto axis = order.rbegin(); axis != order.rend(); ++axis) {
    strides[*axis] = stride;
    stride *= shape[*axis];
  }
  return strides;
}

// Along which of a part's axes its results differ.
std::vector<bool> moving_axes(const Part& part, const Loop& loop) {
  const std::vector<bool> outside_folds = loop.body.needed_by(loop.body.results, false);
  std::vector<bool> moving(loop.rank());
  for (size_t i = 0; i < outside_folds.size(); ++i) {
    const Step& step = loop.body.steps[i];
    if (step.kind == StepKind::Scan && outside_folds[i])
      moving[std::ranges::find(part.reduced, true) - part.reduced.begin()] = true;
    for (int axis = 0; step.load() && axis < loop.rank(); ++axis) {
      if (!loop.loads[*step.load()].moves_along(axis)) continue;
      if (outside_folds[i] || !part.reduced[axis]) moving[axis] = true;
    }
  }
  return moving;
}

// The axes that are stored. The result is broadcast along the others, as MLX's would be.
std::vector<int> stored_axes(const Program& program, const std::vector<Loop>& loops) {
  std::vector<bool> stored = program.written_out;
  // All of a loop's stores move along an axis or none does, and likewise along its reduced axes.
  std::vector<std::vector<int>> groups;
  for (size_t i = 0; i < loops.size(); ++i) {
    const Part& part = program.parts[i];
    const std::vector<bool> moving = moving_axes(part, loops[i]);
    const size_t of_reduced = groups.size();
    groups.emplace_back();
    for (int axis = 0; axis < loops[i].rank(); ++axis) {
      std::vector<int>& group = part.reduced[axis] ? groups[of_reduced] : groups.emplace_back();
      for (const Place& store : part.stores) {
        if (store.moves[axis].step == 0) continue;
        group.push_back(store.moves[axis].axis);
        if (moving[axis]) stored[group.back()] = true;
      }
    }
  }
  for (bool spreads = true; std::exchange(spreads, false);) {
    for (const std::vector<int>& group : groups) {
      const auto count = std::ranges::count_if(group, [&](int axis) { return stored[axis]; });
      if (count == 0 || count == std::ssize(group)) continue;
      for (const int axis : group) stored[axis] = true;
      spreads = true;
    }
  }
  std::vector<int> axes;
  for (int axis = 0; axis < std::ssize(stored); ++axis) {
    if (stored[axis] || program.store_shape[axis] == 1) axes.push_back(axis);
  }
  return axes;
}

// Orders the result's axes as the largest load has them, or as most of the largest do. An axis that
// it does not move along keeps its position.
void follow_loads(std::vector<int>& order, const Program& program, const std::vector<Loop>& loops) {
  Dims distance(program.store_shape.size());
  std::pair<int64_t, int64_t> heaviest;
  for (size_t i = 0; i < loops.size(); ++i) {
    const auto& moves = program.parts[i].stores[0].moves;  // no later store is larger
    for (const Operand& load : loops[i].loads) {
      const auto agrees = [&](const Operand& other) {
        return std::ranges::equal(
            load.strides_bytes, other.strides_bytes, [&](int64_t a, int64_t b) {
              return __int128{a} * item_bytes(other.type) == __int128{b} * item_bytes(load.type);
            });
      };
      const std::pair<int64_t, int64_t> weight(loops[i].items(load),
                                               std::ranges::count_if(loops[i].loads, agrees));
      if (load.buffer == kNoBuffer || weight <= heaviest) continue;
      heaviest = weight;
      std::ranges::fill(distance, 0);
      for (int axis = 0; axis < loops[i].rank(); ++axis) {
        if (moves[axis].step == 0 || !load.moves_along(axis)) continue;
        distance[moves[axis].axis] = load.distance(axis);
      }
    }
  }
  std::vector<int> known = order;
  std::erase_if(known, [&](int axis) { return distance[axis] == 0; });
  std::ranges::stable_sort(known, std::greater{}, [&](int axis) { return distance[axis]; });
  auto next = known.begin();
  for (int& axis : order) {
    if (distance[axis] != 0) axis = *next++;
  }
}

// The strides under which `shape` names what a copy with row-major stores would write.
std::optional<Layout> as_view(const Loop& copy, Words shape) {
  const Operand& source = copy.loads[0];
  Layout view{source.buffer, source.offset_bytes, Dims(shape.size())};
  int axis = copy.rank() - 1;
  int64_t covered = 1;
  for (auto i = std::ssize(shape) - 1; i >= 0; --i) {
    if (shape[i] == 1) continue;
    view.strides[i] = source.strides_bytes[axis] / item_bytes(source.type) * covered;
    covered *= shape[i];
    if (copy.extents[axis] % covered != 0) return std::nullopt;
    if (covered == copy.extents[axis]) {
      --axis;
      covered = 1;
    }
  }
  return view;
}

// The same for a reshape of an array with these strides.
std::optional<Layout> reshaped(const Dims& extents, const Layout& layout, Words shape) {
  Loop copy{.extents = extents,
            .kept_rank = static_cast<int>(extents.size()),
            .loads = {{layout.buffer, Type::U8, 0, layout.strides}}};
  drop_unit_axes(copy);
  merge_axes(copy);
  return as_view(copy, shape);
}

// The Contiguous node that fixes the result's layout, if any. MLX keeps it through a reshape.
const Node* layout_request(const Region& region) {
  const Node* node = &region.root();
  while (node->kind == NodeKind::Squeeze || node->kind == NodeKind::Reshape ||
         node->kind == NodeKind::StopGradient) {
    node = &region.nodes()[node->args[0]];
  }
  return node->kind == NodeKind::Contiguous ? node : nullptr;
}

bool accepts_view(const Node* request, Words shape, const Layout& view) {
  return request == nullptr || is_row_major(shape, view.strides) ||
         (request->params[0] != 0 && is_column_major(shape, view.strides));
}

// `updates` run after the loops that are bound so far.
void take_donations(BoundProgram& bound, const std::vector<Layout>& inputs,
                    std::span<const Part> updates) {
  if (bound.loops.size() != 1) return;
  Loop& loop = bound.loops[0];
  if (loop.stores.size() != bound.results.size()) return;
  const bool reduces = loop.body.reduces();
  if (reduces && loop.reduced_size() <= kMaxUnrolledRow) return;
  for (size_t i = 0; i < loop.stores.size(); ++i) {
    Operand& store = loop.stores[i];
    if (reduces && !loop.varies_within_row(store)) continue;
    const auto can_donate = [&](const Operand& donor) {
      const auto moves_with_store = [&](const Operand& load) {
        return load.buffer != donor.buffer ||
               (!load.jumps && load.offset_bytes == donor.offset_bytes &&
                load.strides_bytes == store.strides_bytes &&
                item_bytes(load.type) == item_bytes(store.type));
      };
      const auto reads_donor = [&](const Part& part) {
        return std::ranges::any_of(part.loads, [&](const Load& load) {
          return load.input >= 0 && inputs[load.input].buffer == donor.buffer;
        });
      };
      return donor.buffer != kNoBuffer && std::ranges::none_of(updates, reads_donor) &&
             inputs[donor.buffer].donatable &&
             std::ranges::count(loop.stores, donor.buffer, &Operand::buffer) == 0 &&
             donor.offset_bytes % item_bytes(store.type) == 0 &&
             std::ranges::all_of(loop.loads, moves_with_store);
    };
    const auto donor = std::ranges::find_if(loop.loads, can_donate);
    if (donor == loop.loads.end()) continue;
    store.buffer = bound.results[i].layout.buffer = donor->buffer;
    store.offset_bytes = bound.results[i].layout.offset_bytes = donor->offset_bytes;
  }
  if (loop.body.steps.size() == 1 && loop.loads == loop.stores)
    bound.loops.clear();  // it copies onto itself
}

bool only_views(const Region& region) {
  return std::ranges::none_of(region.nodes(), [](const Node& node) {
    return writes_memory(node.kind) && node.kind != NodeKind::Contiguous;
  });
}

}  // namespace

bool is_row_major(Words shape, const Dims& strides) {
  const Dims dense = row_major_strides(shape);
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] != 1 && strides[axis] != dense[axis]) return false;
  }
  return true;
}

bool is_column_major(Words shape, const Dims& strides) {
  return is_row_major(std::vector<int32_t>(shape.rbegin(), shape.rend()),
                      Dims(strides.rbegin(), strides.rend()));
}

bool is_gapless(Words shape, const Dims& strides) {
  int64_t dense = 1;
  for (const int axis : axes_by_stride({.strides_bytes = strides})) {
    if (shape[axis] != 1 && strides[axis] != dense) return false;
    dense *= shape[axis];
  }
  return true;
}

BoundProgram bind_program(const Region& region, const Program& program,
                          const std::vector<Layout>& inputs, bool may_alias) {
  const Node& root = region.root();
  BoundProgram bound;
  for (const int result : region.results()) {
    const Node& node = region.nodes()[result];
    const Layout dense{static_cast<int>(inputs.size() + bound.results.size()), 0,
                       row_major_strides(node.shape)};
    bound.results.push_back({dense, node.size()});
  }
  for (const Part& part : std::span(program.parts).first(program.base_parts))
    bound.loops.push_back(bind_loads(part, inputs));
  if (bound.loops.empty()) return bound;

  const bool copies = only_views(region);
  const Node* const request = layout_request(region);
  std::vector<int> order(program.store_shape.size());
  std::iota(order.begin(), order.end(), 0);
  Layout stored{bound.results[0].layout.buffer, 0, dense_strides(program.store_shape, order)};
  if (copies && may_alias) {
    Loop copy = bound.loops[0];
    bind_results(copy, program.parts[0], stored, region);
    std::optional<Layout> view = as_view(copy, root.shape);
    if (view && accepts_view(request, root.shape, *view)) {
      // MLX's own ops look at the strides of unit axes too.
      if (is_row_major(root.shape, view->strides)) view->strides = row_major_strides(root.shape);
      const Span span = span_of(copy.loads[0], copy.extents);
      return {{{*view, (span.end - span.begin) / item_bytes(root.dtype.type)}}, {}};
    }
  }
  if (request == nullptr) {
    order = stored_axes(program, bound.loops);
    if (!program.reshaped && !copies) follow_loads(order, program, bound.loops);
    const Layout cheapest{stored.buffer, 0, dense_strides(program.store_shape, order)};
    std::optional<Layout> result = cheapest;
    if (program.reshaped) {
      const bool broadcasts = order.size() < program.store_shape.size();
      result = broadcasts ? reshaped(program.store_shape, cheapest, root.shape) : std::nullopt;
    }
    if (result) {
      stored = cheapest;
      for (size_t i = 0; i < bound.results.size(); ++i) {
        if (!shares_layout(region, i)) continue;
        bound.results[i].layout.strides = result->strides;
        bound.results[i].stored_items = volume(program.store_shape, order);
      }
    }
  }
  for (size_t i = 0; i < program.base_parts; ++i)
    bind_results(bound.loops[i], program.parts[i], stored, region);
  const std::span<const Part> updates = std::span(program.parts).subspan(program.base_parts);
  take_donations(bound, inputs, updates);
  stored.buffer = bound.results[0].layout.buffer;
  stored.offset_bytes = bound.results[0].layout.offset_bytes;
  for (const Part& part : updates)
    bind_stores(bound.loops.emplace_back(bind_loads(part, inputs, stored)), part, {stored});
  return bound;
}

double estimate_cost(const BoundProgram& bound, bool on_gpu) {
  double cost = 0;
  for (const Loop& loop : bound.loops) cost += estimate_cost(loop, on_gpu);
  return cost;
}

BoundProgram bind_cheapest(const Region& region, const Programs& programs,
                           const std::vector<Layout>& inputs, bool may_alias, bool on_gpu) {
  BoundProgram best = bind_program(region, programs[0], inputs, may_alias);
  for (const Program& program : std::span(programs).subspan(1)) {
    BoundProgram other = bind_program(region, program, inputs, may_alias);
    if (estimate_cost(other, on_gpu) < estimate_cost(best, on_gpu)) best = std::move(other);
  }
  return best;
}

}  // namespace strided
