#include <algorithm>
#include <cstdlib>
#include <utility>

#include "cpu/plan/block_program.h"

namespace strided::cpu {
namespace {

// A costly step takes about as long as this many others (blocks benchmark, Zen 5).
constexpr int kCostlyStepWeight = 4;

// Steps become instructions over numbered values. Each value's number is that of its view.
class BlockCompiler {
 public:
  BlockCompiler(const Body& body, const BlockRequest& request, ScratchLayout& scratch)
      : body_(body), request_(request), scratch_(scratch), steps_(body.steps.size()) {
    values_.reserve(2 * body.steps.size() + 4);
    values_.emplace_back();
    program_.refs.reserve(8);
    program_.code.reserve(body.steps.size());
  }

  BlockProgram compile(const std::vector<bool>& reached) && {
    count_uses(reached);
    for (int step = 0; step < std::ssize(reached); ++step) {
      if (!reached[step]) continue;
      if (!widens(step) && !may_merge(step) && !is_in_rounded_product(step)) value_of(step);
      for (const auto& output : request_.outputs) {
        if (output.step == step && body_.steps[step].kind != StepKind::Scatter)
          write(value_of(step), output.place);
      }
      for (const auto& fold : request_.folds) {
        if (body_.steps[fold.step].args[0] == step) emit_fold(fold);
      }
    }
    assign_registers();
    return std::move(program_);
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
  static constexpr int kEndOfLine = kEndOfBlock + 1;

  struct StepState {
    uint16_t value = 0;  // 0 until it is computed
    int uses = 0;
    int last_user = -1;  // a step
  };

  void count_uses(const std::vector<bool>& reached) {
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

  // Whether the step's one user casts it to a half type.
  [[nodiscard]] bool is_narrowed(int index) const {
    const StepState& state = steps_[index];
    return state.uses == 1 && state.last_user >= 0 &&
           body_.steps[state.last_user].kind == StepKind::Cast &&
           is_half(body_.steps[state.last_user].type);
  }

  [[nodiscard]] bool is_pending(int index, Op op) const {
    const Step& step = body_.steps[index];
    return step.kind == StepKind::Map && step.op == op && step.type == Type::F32 &&
           !request_.inputs[index] && steps_[index].uses == 1 && steps_[index].value == 0 &&
           !is_narrowed(index);
  }

  // Such a step is put off too, since its one user may be able to do it on the way.
  [[nodiscard]] bool may_merge(int index) const {
    return is_pending(index, Op::Multiply) || is_pending(index, Op::Square) ||
           is_pending(index, Op::Negative);
  }

  // The product of half-type nodes that `index` widens for its one user; negative if it is none.
  [[nodiscard]] int rounded_product(int index) const {
    const auto is_unshared = [&](int step) {
      return !request_.inputs[step] && steps_[step].uses == 1 && steps_[step].value == 0;
    };
    if (!widens(index) || !is_unshared(index)) return -1;
    const int narrowing = body_.steps[index].args[0];
    if (!is_unshared(narrowing) || !is_half(body_.steps[narrowing].type) ||
        body_.steps[narrowing].kind != StepKind::Cast)
      return -1;
    const int product = body_.steps[narrowing].args[0];
    const Step& step = body_.steps[product];
    const bool multiplies = step.op == Op::Multiply || step.op == Op::Square;
    return is_unshared(product) && step.kind == StepKind::Map && multiplies ? product : -1;
  }

  // Such a product, and its narrowing, wait for that user as well.
  [[nodiscard]] bool is_in_rounded_product(int index) const {
    const int narrowing = is_narrowed(index) ? steps_[index].last_user : index;
    const int widening = steps_[narrowing].last_user;
    return widening >= 0 && rounded_product(widening) >= 0;
  }

  [[nodiscard]] int unwidened(int step) const {
    return widens(step) && steps_[step].value == 0 ? body_.steps[step].args[0] : step;
  }

  uint16_t value_of(int step) {
    uint16_t& value = steps_[step].value;
    if (value != 0) return value;
    if (request_.inputs[step]) return value = read(*request_.inputs[step]);
    // The map under a narrowing may do both.
    const int operand = body_.steps[step].args[0];
    if (body_.steps[step].kind == StepKind::Cast && is_narrowed(operand)) value_of(operand);
    if (request_.indexed[step]) return value = index(body_.steps[step], *request_.indexed[step]);
    if (body_.steps[step].kind == StepKind::Scan)
      return value = scan(body_.steps[step], *request_.carried[step]);
    if (value == 0 && !compute_merged(step)) value = compute(body_.steps[step]);
    return value;
  }

  // A step, as a merged microkernel reads it.
  struct Reading {
    Term term;
    std::array<int, 2> sources;  // steps; the second counts only in a product
    bool is_negated = false;     // the step is the negative of the term
  };

  Value shape_of(int step) {
    const int product = rounded_product(step);
    if (product < 0 && !may_merge(step)) return values_[value_of(unwidened(step))];
    if (product >= 0) step = product;
    Value shape;
    for (int arg = 0; arg < body_.steps[step].arity(); ++arg)
      cover(shape, shape_of(body_.steps[step].args[arg]));
    return shape;
  }

  // A value that is broadcast over `shape` is better widened, or multiplied, once.
  Reading read_plain(int step, const Value& shape) {
    const int source = has_extent_of(shape_of(step), shape) ? unwidened(step) : step;
    return {{body_.steps[source].type}, {source, source}};
  }

  Reading read_term(int index, const Value& shape) {
    const int rounded = rounded_product(index);
    const Step& step = body_.steps[rounded < 0 ? index : rounded];
    const bool multiplies =
        rounded >= 0 || is_pending(index, Op::Multiply) || is_pending(index, Op::Square);
    if (!multiplies || !has_extent_of(shape_of(index), shape)) return read_plain(index, shape);
    Reading reading{.sources = {step.args[0], step.args[step.arity() - 1]}};
    for (int& source : reading.sources) {
      if (is_pending(source, Op::Negative)) {
        source = body_.steps[source].args[0];
        reading.is_negated = !reading.is_negated;
      }
      if (widens(source)) source = body_.steps[source].args[0];
    }
    const Type type = body_.steps[reading.sources[0]].type;
    reading.term = {type, true, rounded >= 0};
    const bool types_agree = type == body_.steps[reading.sources[1]].type &&
                             (rounded < 0 || type == body_.steps[unwidened(index)].type);
    return types_agree ? reading : read_plain(index, shape);
  }

  // Runs a float32 map together with the steps around it, if there is a microkernel for that.
  bool compute_merged(int index) {
    const Step& step = body_.steps[index];
    if (step.kind != StepKind::Map || step.type != Type::F32 || step.arity() > 2) return false;
    const std::array args{step.args[0], step.args[step.arity() - 1]};
    Value shape;
    for (const int arg : args) cover(shape, shape_of(arg));
    const int result = is_narrowed(index) ? steps_[index].last_user : index;
    const Type type = body_.steps[result].type;
    std::array<Reading, 2> readings{};
    const auto microkernel_for = [&](Op op) {
      return microkernels_.merged_map(op, {type, {readings[0].term, readings[1].term}});
    };
    Microkernel microkernel = nullptr;
    if (step.op == Op::Add || step.op == Op::Subtract) {
      std::array terms{read_term(args[0], shape), read_term(args[1], shape)};
      terms[1].is_negated ^= step.op == Op::Subtract;
      if (!terms[0].is_negated || !terms[1].is_negated) {
        const Op op = terms[0].is_negated || terms[1].is_negated ? Op::Subtract : Op::Add;
        const bool swaps = op == Op::Add ? terms[1].term.is_product : terms[0].is_negated;
        readings = {terms[swaps ? 1 : 0], terms[swaps ? 0 : 1]};
        microkernel = microkernel_for(op);
      }
    }
    if (microkernel == nullptr) {
      readings = {read_plain(args[0], shape), read_plain(args[1], shape)};
      microkernel = microkernel_for(step.op);
    }
    if (microkernel == nullptr) return false;
    std::array<uint16_t, 4> in{};
    for (int i = 0; i < 4; ++i) in[i] = value_of(readings[i % 2].sources[i / 2]);
    shape.item_bytes = item_bytes(type);
    steps_[index].value = steps_[result].value = emit_to_register(microkernel, in, shape);
    return true;
  }

  static void cover(Value& shape, const Value& operand) {
    shape.each_line |= operand.each_line;
    shape.each_column |= operand.each_column;
  }

  static bool has_extent_of(const Value& a, const Value& b) {
    return a.each_line == b.each_line && a.each_column == b.each_column;
  }

  uint16_t add_value(const Value& value) {
    values_.push_back(value);
    return static_cast<uint16_t>(values_.size() - 1);
  }

  static Value shape_of(const Location& place) {
    return {place.item_bytes, place.line_bytes != 0, place.columns == Columns::Dense};
  }

  BlockProgram::MemoryRef& bind(const Location& place, uint16_t view) {
    return program_.refs.emplace_back(BlockProgram::MemoryRef{place, view});
  }

  void give_stand_in(BlockProgram::MemoryRef& ref) {
    if (!request_.ragged || !ref.place.in_operand()) return;
    if (ref.place.columns != Columns::Dense) return;
    ref.stand_in = add_value(shape_of(ref.place));
  }

  void emit(Microkernel microkernel, const Args& args, const Value& shape, bool costly = false) {
    int widest = shape.item_bytes;
    for (const uint16_t in : args.in) {
      widest = std::max(widest, values_[in].item_bytes);
      const bool serves_later_blocks = shape.each_column && !values_[in].each_column;
      values_[in].last_use =
          std::max(values_[in].last_use,
                   serves_later_blocks ? kEndOfLine : static_cast<int>(program_.code.size()));
    }
    program_.code.push_back({microkernel, args, shape.each_line, shape.each_column,
                             widest * (costly ? kCostlyStepWeight : 1)});
  }

  uint16_t emit_to_register(Microkernel microkernel, std::array<uint16_t, 4> in, Value shape,
                            bool costly = false) {
    shape.in_register = true;
    const uint16_t out = add_value(shape);
    emit(microkernel, {out, in}, shape, costly);
    return out;
  }

  uint16_t read(const Location& place) {
    const uint16_t value = add_value(shape_of(place));
    give_stand_in(bind(place, value));
    if (place.columns != Columns::Item) return value;
    return emit_to_register(microkernels_.splat(place.item_bytes), {value}, shape_of(place));
  }

  uint16_t compute(const Step& step) {
    Value shape{item_bytes(step.type)};
    std::array<uint16_t, 4> in{};
    for (int arg = 0; arg < step.arity(); ++arg) {
      in[arg] = value_of(step.args[arg]);
      cover(shape, values_[in[arg]]);
    }
    const Type operand = body_.steps[step.args[step.arity() - 1]].type;
    if (step.kind == StepKind::Map) {
      return emit_to_register(microkernels_.map(step.op, operand), in, shape, is_costly(step));
    }
    const bool same_bits =
        step.kind == StepKind::Bitcast || operand == step.type ||
        (is_integer(operand) && is_integer(step.type) && item_bytes(operand) == shape.item_bytes);
    return same_bits ? in[0] : emit_to_register(microkernels_.cast(operand, step.type), in, shape);
  }

  uint16_t index(const Step& step, const Location& place) {
    const Type offset_type = body_.steps[step.args[0]].type;
    const uint16_t offsets = value_of(step.args[0]);
    Value shape = shape_of(place);
    const uint16_t operand = add_value(shape);
    bind(place, operand);
    if (step.kind == StepKind::Gather) {
      cover(shape, values_[offsets]);
      return emit_to_register(microkernels_.gather(place.item_bytes, offset_type),
                              {offsets, operand}, shape);
    }
    emit(microkernels_.scatter(step.op, step.type, offset_type),
         {operand, {offsets, operand, value_of(step.args[1]), value_of(step.args[2])}},
         {place.item_bytes, true, true});
    return operand;
  }

  uint16_t scan(const Step& step, const Location& carried) {
    const uint16_t terms = value_of(step.args[0]);
    const uint16_t totals = add_value(shape_of(carried));
    bind(carried, totals);
    return emit_to_register(
        microkernels_.scan(step.op, step.type, request_.fold_axis, step.is_exclusive()),
        {terms, totals}, {item_bytes(step.type), true, true}, true);
  }

  BlockProgram::Instruction& maker_of(uint16_t value) {
    return *std::ranges::find(program_.code, value, [](const auto& each) { return each.args.out; });
  }

  void write(uint16_t value, const Location& place) {
    const Value shape = shape_of(place);
    const auto copy = [&] {
      return emit_to_register(microkernels_.copy(place.item_bytes), {value}, shape);
    };
    // The instruction that makes a value can put it straight in its place.
    const bool is_made_here = values_[value].in_register && values_[value].last_use < kEndOfBlock &&
                              has_extent_of(values_[value], shape);
    const bool waits = request_.stores_after_loads;
    if (place.in_operand() && (place.streams || !is_made_here || waits)) {
      const bool keeps = values_[value].each_column && (!waits || values_[value].in_register);
      const uint16_t source = keeps ? value : copy();
      const bool can_be_direct = is_made_here && !waits && place.line_bytes % kLineBytes == 0;
      const uint16_t target = add_value(shape);
      if (can_be_direct) maker_of(source).args.streamed = target;
      values_[source].last_use = kEndOfBlock;
      program_.drains.push_back({program_.refs.size(), source, can_be_direct});
      bind(place, target).is_written = true;
      return;
    }
    const uint16_t made = is_made_here ? value : copy();
    values_[made].in_register = false;
    BlockProgram::MemoryRef& ref = bind(place, made);
    ref.is_written = true;
    give_stand_in(ref);
  }

  // The view of a step in the next tile, or 0 if a fold is not to prefetch it.
  uint16_t bind_ahead(int step) {
    const std::optional<Location>& place = request_.inputs[step];
    if (!request_.folds_prefetch || !place || !place->in_operand() ||
        place->columns != Columns::Dense)
      return 0;
    const uint16_t view = add_value(shape_of(*place));
    bind(*place, view).in_next_tile = true;
    return view;
  }

  void emit_fold(const BlockRequest::Fold& fold) {
    const Step& step = body_.steps[fold.step];
    const auto microkernel_for = [&](const Reading& reading) {
      return reading.is_negated
                 ? nullptr
                 : microkernels_.fold(step.op, reading.term, step.type, request_.fold_axis);
    };
    const int folded = step.args[0];
    Reading reading = read_term(folded, shape_of(folded));
    if (microkernel_for(reading) == nullptr)
      reading = {{body_.steps[folded].type}, {folded, folded}};
    const uint16_t value = value_of(reading.sources[0]);
    const uint16_t factor = value_of(reading.sources[1]);
    const uint16_t totals = add_value(shape_of(fold.totals));
    bind(fold.totals, totals);
    const uint16_t identity = add_value({});
    bind({.address = fold.identity, .columns = Columns::Item}, identity);
    const uint16_t ahead = bind_ahead(reading.sources[0]);
    emit(microkernel_for(reading), {totals, {value, identity, factor, ahead}},
         {.each_line = true, .each_column = true});
  }

  // Gives each register value a slot, and returns the largest item of each slot.
  std::vector<Value> assign_slots() {
    std::vector<Value> slots;
    for (int i = 0; i < std::ssize(program_.code); ++i) {
      Value& value = values_[program_.code[i].args.out];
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

  [[nodiscard]] BlockProgram::Register layout(uint16_t view, int64_t offset) const {
    const Value& value = values_[view];
    const int64_t line_items = value.each_column ? program_.block.width : kChunkItems;
    return {view, offset, value.each_column ? kChunkItems * value.item_bytes : 0,
            value.each_line ? line_items * value.item_bytes : 0};
  }

  int64_t reserve(const Value& value) {
    return scratch_.reserve((value.each_line ? program_.block.lines : 1) *
                            (value.each_column ? program_.block.width : kChunkItems) *
                            value.item_bytes);
  }

  // The most that the prefetcher fetches before one instruction.
  [[nodiscard]] int64_t fetched_bytes_per_item() const {
    if (request_.fetching_programs == 0) return 0;
    int64_t bytes = 0;
    for (const BlockProgram::MemoryRef& ref : program_.refs) {
      const Location& place = ref.place;
      if (place.in_operand() && place.columns == Columns::Dense && !place.streams)
        bytes += ref.in_next_tile ? -place.item_bytes : place.item_bytes;
    }
    const auto calls = std::ssize(program_.code) + 2 * std::ssize(program_.drains);
    return bytes / std::max<int64_t>(calls * request_.fetching_programs, 1);
  }

  void assign_registers() {
    const std::vector<Value> slots = assign_slots();
    int64_t live_bytes = 0;
    for (const Value& slot : slots) live_bytes += slot.each_column ? slot.item_bytes : 0;
    for (const BlockProgram::MemoryRef& ref : program_.refs) {
      if (ref.place.columns == Columns::Dense && !ref.in_next_tile)
        live_bytes += ref.place.item_bytes;
    }
    const bool folds_lines = !request_.folds.empty() && request_.fold_axis == FoldAxis::Lines;
    program_.block =
        choose_block(request_.plane, live_bytes, folds_lines, fetched_bytes_per_item());
    // A lone fold that prefetches for itself hands nothing on through L1, so it takes whole lines.
    const bool is_lone =
        std::ranges::count(program_.code, true, &BlockProgram::Instruction::each_column) == 1;
    if (folds_lines && is_lone && !request_.ragged && fetched_bytes_per_item() <= 0)
      program_.block.width = request_.plane.width;

    Dims offsets;
    offsets.reserve(slots.size());
    for (const Value& slot : slots) offsets.push_back(reserve(slot));
    for (size_t view = 1; view < values_.size(); ++view) {
      if (values_[view].in_register)
        program_.registers.push_back(layout(view, offsets[values_[view].slot]));
    }
    for (const BlockProgram::MemoryRef& ref : program_.refs) {
      if (ref.stand_in == 0) continue;
      program_.registers.push_back(layout(ref.stand_in, reserve(values_[ref.stand_in])));
    }
  }

  const Microkernels& microkernels_ = microkernels();
  const Body& body_;
  const BlockRequest& request_;
  ScratchLayout& scratch_;
  std::vector<StepState> steps_;
  std::vector<Value> values_;
  BlockProgram program_;
};

}  // namespace

BlockProgram compile_blocks(const Body& body, BlockRequest request, ScratchLayout& scratch) {
  std::vector<int> roots;
  for (const auto& output : request.outputs) roots.push_back(output.step);
  for (const auto& fold : request.folds) roots.push_back(body.steps[fold.step].args[0]);
  if (roots.empty()) return {};
  const auto is_input = [&](int step) { return request.inputs[step].has_value(); };
  return BlockCompiler(body, request, scratch).compile(body.needed_by(roots, is_input));
}

}  // namespace strided::cpu
