#include <algorithm>
#include <cstdlib>
#include <utility>

#include "cpu/sweep.h"

namespace strided::cpu {
namespace {

// Lines this far apart are separate runs to the hardware's prefetcher.
constexpr int64_t kPageBytes = 4096;

// Steps become instructions over numbered values. Each value's number is that of its view.
class SweepCompiler {
 public:
  SweepCompiler(const Body& body, const SweepRequest& request, ScratchLayout& scratch)
      : body_(body), request_(request), scratch_(scratch), steps_(body.steps.size()) {
    values_.reserve(2 * body.steps.size() + 4);
    values_.emplace_back();
    sweep_.bindings.reserve(8);
    sweep_.code.reserve(body.steps.size());
  }

  Sweep compile(const std::vector<char>& reached) && {
    count_uses(reached);
    for (int step = 0; step < std::ssize(reached); ++step) {
      if (!reached[step]) continue;
      if (!widens(step)) value_of(step);
      for (const auto& output : request_.outputs) {
        if (output.step == step) write(value_of(step), output.place);
      }
      for (const auto& fold : request_.folds) {
        if (body_.steps[fold.step].args[0] == step) emit_fold(fold);
      }
    }
    assign_registers();
    // A bare fold of several runs is faster left to the hardware (layouts benchmark, Zen 3).
    if (sweep_.code.size() > 1 || sweep_.block.lines == 1 || !folds_separate_runs())
      assign_prefetches();
    return std::move(sweep_);
  }

 private:
  struct Value {
    int item_bytes = 0;
    bool each_line = false;
    bool each_column = false;
    bool in_register = false;
    int last_use = -1;  // numbers an instruction
    int slot = 0;       // of registers; values that are not live together share one
  };
  static constexpr int kEndOfBlock = 1 << 20;

  struct StepState {
    uint16_t value = 0;  // 0 until it is computed
    int uses = 0;
    int last_user = -1;  // a step
  };

  void count_uses(const std::vector<char>& reached) {
    for (int i = 0; i < std::ssize(reached); ++i) {
      if (!reached[i] || request_.inputs[i]) continue;
      for (int arg = 0; arg < body_.steps[i].arity(); ++arg) {
        ++steps_[body_.steps[i].args[arg]].uses;
        steps_[body_.steps[i].args[arg]].last_user = i;
      }
    }
    for (const auto& output : request_.outputs) ++steps_[output.step].uses;
    for (const auto& fold : request_.folds) ++steps_[body_.steps[fold.step].args[0]].uses;
  }

  // Such a step is put off, since its users may be able to read the narrow type themselves.
  [[nodiscard]] bool widens(int index) const {
    const Step& step = body_.steps[index];
    if (request_.inputs[index] || step.kind != StepKind::Cast) return false;
    const Type from = body_.steps[step.args[0]].type;
    return is_half(from) ||
           (is_integer(step.type) && item_bytes(step.type) == 4 && item_bytes(from) < 4);
  }

  [[nodiscard]] int unwidened(int step) const {
    return widens(step) && steps_[step].value == 0 ? body_.steps[step].args[0] : step;
  }

  uint16_t value_of(int step) {
    uint16_t& value = steps_[step].value;
    if (value != 0) return value;
    if (request_.inputs[step]) return value = read(*request_.inputs[step]);
    if (!compute_mixed(step)) value = compute(body_.steps[step]);
    return value;
  }

  // Runs a float32 map together with the casts around it, if there is a leaf for that.
  bool compute_mixed(int index) {
    const Step& step = body_.steps[index];
    if (step.kind != StepKind::Map || step.type != Type::F32 || step.arity() > 2) return false;
    std::array<int, 2> sources{step.args[0], step.args[step.arity() - 1]};
    Value shape;
    for (const int source : sources) cover(shape, value_of(unwidened(source)));
    // A broadcast operand is better widened once.
    for (int& source : sources) {
      if (has_extent_of(values_[value_of(unwidened(source))], shape)) source = unwidened(source);
    }
    const StepState& state = steps_[index];
    const bool narrows =
        state.uses == 1 && state.last_user >= 0 && is_half(body_.steps[state.last_user].type);
    const int result = narrows ? state.last_user : index;
    const Type type = body_.steps[result].type;
    const StepLeaf leaf = leaves_.mixed_map(
        step.op, {type, {body_.steps[sources[0]].type, body_.steps[sources[1]].type}});
    if (leaf == nullptr) return false;
    shape.item_bytes = item_bytes(type);
    steps_[index].value = steps_[result].value =
        emit_to_register(leaf, {value_of(sources[0]), value_of(sources[1])}, shape);
    return true;
  }

  void cover(Value& shape, uint16_t operand) const {
    shape.each_line |= values_[operand].each_line;
    shape.each_column |= values_[operand].each_column;
  }

  static bool has_extent_of(const Value& a, const Value& b) {
    return a.each_line == b.each_line && a.each_column == b.each_column;
  }

  uint16_t add_value(const Value& value) {
    values_.push_back(value);
    return static_cast<uint16_t>(values_.size() - 1);
  }

  static Value shape_of(const Place& place) {
    return {place.item_bytes, place.line_bytes != 0, place.columns == Columns::Dense};
  }

  Sweep::Binding& bind(const Place& place, uint16_t view) {
    return sweep_.bindings.emplace_back(Sweep::Binding{place, view});
  }

  void give_stand_in(Sweep::Binding& binding) {
    if (!request_.ragged || !binding.place.in_operand()) return;
    if (binding.place.columns != Columns::Dense) return;
    binding.stand_in = add_value(shape_of(binding.place));
  }

  void emit(StepLeaf leaf, const Args& args, const Value& shape, bool is_costly = false) {
    for (const uint16_t in : args.in) {
      values_[in].last_use = std::max(values_[in].last_use, static_cast<int>(sweep_.code.size()));
    }
    sweep_.code.push_back({leaf, args, shape.each_line, shape.each_column, is_costly});
  }

  uint16_t emit_to_register(StepLeaf leaf, std::array<uint16_t, 3> in, Value shape,
                            bool is_costly = false) {
    shape.in_register = true;
    const uint16_t out = add_value(shape);
    emit(leaf, {out, in}, shape, is_costly);
    return out;
  }

  uint16_t read(const Place& place) {
    const uint16_t value = add_value(shape_of(place));
    give_stand_in(bind(place, value));
    if (place.columns != Columns::Item) return value;
    return emit_to_register(leaves_.splat(place.item_bytes), {value}, shape_of(place));
  }

  uint16_t compute(const Step& step) {
    Value shape{item_bytes(step.type)};
    std::array<uint16_t, 3> in{};
    for (int arg = 0; arg < step.arity(); ++arg) {
      in[arg] = value_of(step.args[arg]);
      cover(shape, in[arg]);
    }
    const Type operand = body_.steps[step.args[step.arity() - 1]].type;
    if (step.kind == StepKind::Map) {
      return emit_to_register(leaves_.map(step.op, operand), in, shape, info(step.op).has(kCostly));
    }
    const bool same_bits =
        step.kind == StepKind::Bitcast || operand == step.type ||
        (is_integer(operand) && is_integer(step.type) && item_bytes(operand) == shape.item_bytes);
    return same_bits ? in[0] : emit_to_register(leaves_.cast(operand, step.type), in, shape);
  }

  void write(uint16_t value, const Place& place) {
    const Value shape = shape_of(place);
    const auto copy = [&] {
      return emit_to_register(leaves_.copy(place.item_bytes), {value}, shape);
    };
    // The instruction that makes a value can put it straight in its place.
    const bool is_made_here = values_[value].in_register &&
                              values_[value].last_use != kEndOfBlock &&
                              has_extent_of(values_[value], shape);
    if (place.in_operand() && (place.streams || !is_made_here)) {
      const uint16_t source = values_[value].each_column ? value : copy();
      values_[source].last_use = kEndOfBlock;
      sweep_.drains.push_back({sweep_.bindings.size(), source});
      bind(place, add_value(shape)).is_written = true;
      return;
    }
    const uint16_t made = is_made_here ? value : copy();
    values_[made].in_register = false;
    Sweep::Binding& binding = bind(place, made);
    binding.is_written = true;
    give_stand_in(binding);
  }

  void emit_fold(const SweepRequest::Fold& fold) {
    const Step& step = body_.steps[fold.step];
    const auto leaf_for = [&](int source) {
      return leaves_.fold(step.op, body_.steps[source].type, step.type, request_.fold_axis);
    };
    const int narrow = unwidened(step.args[0]);
    const int source = leaf_for(narrow) != nullptr ? narrow : step.args[0];
    const uint16_t value = value_of(source);
    const uint16_t totals = add_value(shape_of(fold.totals));
    bind(fold.totals, totals);
    const uint16_t identity = add_value({});
    bind({.address = fold.identity, .columns = Columns::Item}, identity);
    emit(leaf_for(source), {totals, {value, identity}}, {.each_line = true, .each_column = true});
  }

  // Gives each register value a slot, and returns the largest item of each slot.
  std::vector<Value> assign_slots() {
    std::vector<Value> slots;
    for (int i = 0; i < std::ssize(sweep_.code); ++i) {
      Value& value = values_[sweep_.code[i].args.out];
      if (!value.in_register) continue;
      // A result may overwrite its own operand, which then has the same layout.
      const auto slot = std::ranges::find_if(slots, [&](const Value& holder) {
        return holder.last_use <= i && holder.item_bytes == value.item_bytes &&
               has_extent_of(holder, value);
      });
      value.slot = static_cast<int>(slot - slots.begin());
      (slot == slots.end() ? slots.emplace_back() : *slot) = value;
    }
    return slots;
  }

  [[nodiscard]] Sweep::Register layout(uint16_t view, int64_t offset) const {
    const Value& value = values_[view];
    const int64_t line_items = value.each_column ? sweep_.block.width : kChunkItems;
    return {view, offset, value.each_column ? kChunkItems * value.item_bytes : 0,
            value.each_line ? line_items * value.item_bytes : 0};
  }

  int64_t reserve(const Value& value) {
    return scratch_.reserve((value.each_line ? sweep_.block.lines : 1) *
                            (value.each_column ? sweep_.block.width : kChunkItems) *
                            value.item_bytes);
  }

  [[nodiscard]] bool folds_separate_runs() const {
    return !request_.folds.empty() &&
           std::ranges::any_of(sweep_.bindings, [](const Sweep::Binding& binding) {
             return binding.place.in_operand() && std::abs(binding.place.line_bytes) >= kPageBytes;
           });
  }

  void assign_registers() {
    const std::vector<Value> slots = assign_slots();
    int64_t live_bytes = 0;
    for (const Value& slot : slots) live_bytes += slot.each_column ? slot.item_bytes : 0;
    for (const Sweep::Binding& binding : sweep_.bindings) {
      if (binding.place.columns == Columns::Dense) live_bytes += binding.place.item_bytes;
    }
    const bool folds_lines = !request_.folds.empty() && request_.fold_axis == FoldAxis::Lines;
    sweep_.block = choose_block(request_.plane, live_bytes, folds_lines || folds_separate_runs());

    Dims offsets;
    offsets.reserve(slots.size());
    for (const Value& slot : slots) offsets.push_back(reserve(slot));
    for (size_t view = 1; view < values_.size(); ++view) {
      if (values_[view].in_register)
        sweep_.registers.push_back(layout(view, offsets[values_[view].slot]));
    }
    for (const Sweep::Binding& binding : sweep_.bindings) {
      if (binding.stand_in == 0) continue;
      sweep_.registers.push_back(layout(binding.stand_in, reserve(values_[binding.stand_in])));
    }
  }

  // Each operand is prefetched by an instruction that covers the whole block, a costly one if there
  // is any: memory then arrives while the processor is busy.
  void assign_prefetches() {
    const bool has_lines = sweep_.block.lines > 1;
    const auto is_narrow = [&](uint16_t view) {
      return values_[view].item_bytes * kChunkItems <= kLineBytes;
    };
    const auto host = [&](uint16_t ahead, bool costly, bool shared) {
      for (Sweep::Instruction& instruction : sweep_.code) {
        auto& [first, second] = instruction.args.ahead;
        if (!instruction.each_column || (has_lines && !instruction.each_line) ||
            (costly && !instruction.is_costly))
          continue;
        if (first == 0) first = ahead;
        const bool has_room = shared && first == second && is_narrow(first) && is_narrow(ahead);
        if (first != ahead && !has_room) continue;
        second = ahead;
        return true;
      }
      return false;
    };
    for (const bool broadcast : {false, true}) {
      for (Sweep::Binding& binding : sweep_.bindings) {
        const Place& place = binding.place;
        if (!place.in_operand() || place.streams || place.columns != Columns::Dense) continue;
        if (broadcast != (has_lines && place.line_bytes == 0)) continue;
        const uint16_t ahead = add_value(shape_of(place));
        if (host(ahead, true, true) || host(ahead, false, false) || host(ahead, false, true))
          binding.ahead = ahead;
      }
    }
  }

  const Leaves& leaves_ = leaves();
  const Body& body_;
  const SweepRequest& request_;
  ScratchLayout& scratch_;
  std::vector<StepState> steps_;
  std::vector<Value> values_;
  Sweep sweep_;
};

}  // namespace

Sweep compile_sweep(const Body& body, SweepRequest request, ScratchLayout& scratch) {
  std::vector<int> roots;
  for (const auto& output : request.outputs) roots.push_back(output.step);
  for (const auto& fold : request.folds) roots.push_back(body.steps[fold.step].args[0]);
  if (roots.empty()) return {};
  const auto is_input = [&](int step) { return request.inputs[step].has_value(); };
  return SweepCompiler(body, request, scratch).compile(steps_reached(body, roots, is_input));
}

}  // namespace strided::cpu
