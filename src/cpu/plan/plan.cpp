#include "cpu/plan/plan.h"

#include <algorithm>

#include "cpu/plan/operand_placement.h"

namespace strided::cpu {
namespace {

constexpr int64_t kWantedJobs = 64;         // enough for 16 threads to finish together
constexpr int64_t kMinTilesPerSegment = 4;  // hides the cost of joining it

// How many values a step has.
enum class Level : uint8_t { Uniform, Row, Element };

// Deals a body's steps out among the block programs of a plan.
class PlanBuilder {
 public:
  PlanBuilder(const Loop& loop, const Traits& traits, Plan& plan)
      : loop_(loop),
        body_(loop.body),
        traits_(traits),
        schedule_(traits.schedule),
        plan_(plan),
        placement_(loop, plan.tiling, plan.grid, plan.streams, scratch_),
        needed_(body_.needed_by(body_.results, true)),
        places_(body_.steps.size()) {
    levels_.reserve(body_.steps.size());
    for (int step = 0; step < std::ssize(body_.steps); ++step) levels_.push_back(find_level(step));
  }

  // Returns whether the plan fits in scratch.
  bool build() {
    plan_.rows.width = placement_.row_buffer_items();
    place_uniform_values();
    place_totals();
    plan_.passes.resize(schedule_.passes + 1);
    for (int pass = 0; pass <= schedule_.passes; ++pass) build_pass(pass);
    if (plan_.streams)
      plan_.tails_offset = scratch_.reserve(Stream::kMaxTails * sizeof(Stream::Tail));
    // A reduction leaves room for the totals of its segments.
    if (scratch_.size() > (reduces() ? kScratchBytes * 3 / 4 : kScratchBytes)) return false;
    choose_segments();
    if (traits_.uncached || traits_.fetches)
      plan_.footprints = plan_footprints(loop_, plan_.grid, unfetched_operands());
    return true;
  }

 private:
  [[nodiscard]] bool reduces() const { return plan_.tiling.kind == KernelKind::Reduce; }
  [[nodiscard]] bool is_for_each_element(int store) const {
    return !reduces() || loop_.varies_within_row(loop_.stores[store]);
  }
  // The stores for each element that a pass makes. Passes count from 0 here.
  [[nodiscard]] std::vector<int> element_stores_of(int pass) const {
    std::vector<int> stores;
    for (int i = 0; pass + 1 == schedule_.store_pass && i < std::ssize(loop_.stores); ++i) {
      if (is_for_each_element(i)) stores.push_back(i);
    }
    return stores;
  }
  [[nodiscard]] int bytes_of(int step) const { return item_bytes(body_.steps[step].type); }

  [[nodiscard]] Level find_level(int index) const {
    const Step& step = body_.steps[index];
    if (step.kind == StepKind::Reduce) return Level::Row;
    if (step.kind == StepKind::Scatter || step.kind == StepKind::Scan) return Level::Element;
    Level level = Level::Uniform;
    if (step.load()) {
      const Operand& load = loop_.loads[*step.load()];
      if (load.buffer == kNoBuffer || loop_.items(load) > 1)
        level = !reduces() || schedule_.per_element[index] ? Level::Element : Level::Row;
    }
    for (int arg = 0; arg < step.arity(); ++arg) level = std::max(level, levels_[step.args[arg]]);
    return level;
  }

  Address add_constant(uint64_t bits) {
    plan_.constants.push_back(bits);
    return {kConstantsBase, (std::ssize(plan_.constants) - 1) * 8};
  }

  [[nodiscard]] BlockRequest request_over(Block plane) const {
    BlockRequest request{.plane = plane};
    request.inputs.resize(body_.steps.size());
    for (const Step& step : body_.steps) {
      std::optional<Location>& place = request.indexed.emplace_back();
      if (step.kind == StepKind::Gather) place = placement_.indexed(*step.load());
      if (step.kind == StepKind::Scatter)
        place = placement_.indexed(static_cast<int>(loop_.loads.size()));
    }
    return request;
  }

  void place_uniform_values() {
    if (std::ranges::count(levels_, Level::Uniform) == 0) return;
    BlockRequest request = request_over({1, 1});
    const auto keep = [&](int step) {
      if (levels_[step] != Level::Uniform || places_[step]) return;
      const Address address{kScratchBase, scratch_.reserve(kChunkItems * bytes_of(step))};
      places_[step] = {address, bytes_of(step), Columns::Chunk};
      request.outputs.push_back({step, *places_[step]});
    };
    for (int i = 0; i < std::ssize(body_.steps); ++i) {
      const Step& step = body_.steps[i];
      if (!needed_[i]) continue;
      if (levels_[i] != Level::Uniform) {
        std::for_each_n(step.args.begin(), step.arity(), keep);
      } else if (step.arity() == 0) {
        const Address address = step.kind == StepKind::Load
                                    ? Address{kFirstOperandBase + step.args[0]}
                                    : add_constant(body_.constants[step.args[0]]);
        request.inputs[i] = {address, bytes_of(i), Columns::Item};
      }
    }
    std::ranges::for_each(body_.results, keep);
    plan_.uniform_steps = compile_blocks(body_, std::move(request), scratch_);
  }

  void place_totals() {
    plan_.totals_offset = scratch_.size();
    for (int i = 0; i < std::ssize(body_.steps); ++i) {
      if (needed_[i] && body_.steps[i].kind == StepKind::Reduce)
        places_[i] = placement_.row_buffer(bytes_of(i));
    }
    plan_.totals_bytes = scratch_.size() - plan_.totals_offset;
    if (!traits_.is_parted) return;
    plan_.parts = loop_.extents[loop_.kept_rank - 1];
    plan_.parts_offset = scratch_.reserve((plan_.rows.width + plan_.parts) * item_bytes(Type::F64));
  }

  // The steps that a pass folds, or stores for each element.
  [[nodiscard]] std::vector<int> roots_of(int pass) const {
    std::vector<int> roots;
    for (const int store : element_stores_of(pass)) roots.push_back(body_.results[store]);
    for (const int fold : folds_of(pass)) roots.push_back(body_.steps[fold].args[0]);
    return roots;
  }

  [[nodiscard]] std::vector<int> folds_of(int pass) const {
    std::vector<int> folds;
    for (int i = 0; i < std::ssize(body_.steps); ++i) {
      if (needed_[i] && body_.steps[i].kind == StepKind::Reduce && schedule_.pass[i] == pass + 1)
        folds.push_back(i);
    }
    return folds;
  }

  [[nodiscard]] std::vector<bool> reached_by_elements(int pass) const {
    return body_.needed_by(
        roots_of(pass), [&](int step) { return levels_[step] != Level::Element || places_[step]; });
  }

  // Computes the `outputs` from the row values that have a place, and from loads.
  BlockProgram compile_rows(std::vector<BlockRequest::Output> outputs) {
    if (outputs.empty()) return {};
    BlockRequest request = request_over({1, plan_.rows.width});
    std::vector<int> roots;
    for (const auto& output : outputs) roots.push_back(output.step);
    const auto reached =
        body_.needed_by(roots, [&](int step) { return places_[step].has_value(); });
    for (int step = 0; step < std::ssize(reached); ++step) {
      if (reached[step]) request.inputs[step] = place_row_load(step);
    }
    request.outputs = std::move(outputs);
    return compile_blocks(body_, std::move(request), scratch_);
  }

  const std::optional<Location>& place_row_load(int step) {
    if (!places_[step] && body_.steps[step].kind == StepKind::Load) {
      places_[step] = placement_.row_operand(body_.steps[step].args[0], plan_.row_loads);
    }
    return places_[step];
  }

  void build_pass(int index) {
    Pass& pass = plan_.passes[index];
    const bool folds = index < schedule_.passes;
    const std::vector<int> stores = element_stores_of(index);
    std::vector<BlockRequest::Output> row_outputs;
    if (!folds) row_outputs = row_stores();
    if (!folds && stores.empty()) {
      pass.row_steps = compile_rows(std::move(row_outputs));
      return;
    }

    const std::vector<TileShape>& shapes = plan_.grid.shapes();
    BlockRequest request = request_over({shapes[0].lines, shapes[0].width});
    request.ragged = std::ranges::any_of(
        shapes, [](const TileShape& shape) { return shape.width % kChunkItems != 0; });
    if (traits_.fetches) request.fetching_programs = holds_rows() ? traits_.walks : 1;
    request.stores_after_loads = (folds || stores.size() > 1) && loop_.is_in_place();
    request.folds_prefetch = traits_.uncached && traits_.walks == 1;
    request.fold_axis = plan_.tiling.folds_columns ? FoldAxis::Columns : FoldAxis::Lines;
    const std::vector<bool> reached = reached_by_elements(index);
    add_inputs(reached, std::move(row_outputs), pass, request);
    add_scans(reached, pass, request);
    const std::vector<Location> places = placement_.element_stores(stores, pass.stores);
    for (const int store : stores) request.outputs.push_back({body_.results[store], places[store]});
    if (folds) {
      add_folds(index, pass, request);
      if (holds_rows()) save_costly_values(index, reached, request);
    }
    pass.element_steps = compile_blocks(body_, std::move(request), scratch_);
  }

  // Whether a tile holds whole rows, so that what one pass leaves in scratch serves the next.
  [[nodiscard]] bool holds_rows() const { return plan_.grid.tiles_per_row() == 1; }

  void add_inputs(const std::vector<bool>& reached, std::vector<BlockRequest::Output> row_outputs,
                  Pass& pass, BlockRequest& request) {
    std::vector<BlockRequest::Output> new_row_values;
    for (int i = 0; i < std::ssize(reached); ++i) {
      if (!reached[i]) continue;
      if (levels_[i] == Level::Row) {
        if (!place_row_load(i)) new_row_values.push_back({i, placement_.row_buffer(bytes_of(i))});
        request.inputs[i] =
            placement_.spread(places_[i] ? *places_[i] : new_row_values.back().place);
      } else if (places_[i]) {
        request.inputs[i] = places_[i];
      } else if (body_.steps[i].kind == StepKind::Load) {
        request.inputs[i] = placement_.element_load(body_.steps[i].args[0], pass.loads);
        if (reduces() && holds_rows()) places_[i] = request.inputs[i];
      }
    }
    row_outputs.insert(row_outputs.end(), new_row_values.begin(), new_row_values.end());
    pass.row_steps = compile_rows(std::move(row_outputs));
    for (const auto& [step, place] : new_row_values) places_[step] = place;
  }

  void add_folds(int index, Pass& pass, BlockRequest& request) {
    for (const int fold : folds_of(index)) {
      const Step& step = body_.steps[fold];
      pass.totals.push_back(totals_at(*places_[fold], step.op, step.type));
      request.folds.push_back(
          {fold, placement_.spread(*places_[fold]), pass.totals.back().identity});
    }
  }

  void add_scans(const std::vector<bool>& reached, Pass& pass, BlockRequest& request) {
    request.carried.resize(reached.size());
    for (size_t i = 0; i < reached.size(); ++i) {
      const Step& step = body_.steps[i];
      if (!reached[i] || step.kind != StepKind::Scan || request.inputs[i]) continue;
      const Type type = scan_total(step.op, step.type);
      const Location place = placement_.row_buffer(item_bytes(type));
      pass.totals.push_back(totals_at(place, step.op, type));
      request.carried[i] = placement_.spread(place);
    }
  }

  Totals totals_at(const Location& place, Op op, Type type) {
    return {place.address.offset, place.item_bytes, add_constant(identity_bits(op, type)),
            microkernels().splat(place.item_bytes), microkernels().map(op, type)};
  }

  void save_costly_values(int index, const std::vector<bool>& reached, BlockRequest& request) {
    for (int later = index + 1; later <= schedule_.passes; ++later) {
      const auto is_worth_saving = [&](int i) {
        return reached[i] && levels_[i] == Level::Element && is_costly(body_.steps[i]);
      };
      const auto wanted = body_.needed_by(roots_of(later), [&](int i) {
        return levels_[i] != Level::Element || places_[i] || is_worth_saving(i);
      });
      for (int i = 0; i < std::ssize(wanted); ++i) {
        if (!wanted[i] || places_[i] || !is_worth_saving(i)) continue;
        places_[i] = placement_.element_buffer(bytes_of(i));
        request.outputs.push_back({i, *places_[i]});
      }
    }
  }

  std::vector<BlockRequest::Output> row_stores() {
    std::vector<BlockRequest::Output> outputs;
    for (int i = 0; i < std::ssize(loop_.stores); ++i) {
      if (is_for_each_element(i)) continue;
      const int operand = static_cast<int>(loop_.loads.size()) + i;
      outputs.push_back({body_.results[i], placement_.row_operand(operand, plan_.row_stores)});
    }
    return outputs;
  }

  [[nodiscard]] std::vector<bool> unfetched_operands() const {
    std::vector<bool> unfetched = placement_.streamed();
    for (const BlockProgram::MemoryRef& ref : plan_.passes[0].element_steps.refs) {
      if (ref.in_next_tile) unfetched[ref.place.address.base - kFirstOperandBase] = true;
    }
    return unfetched;
  }

  void choose_segments() {
    if (!reduces() || body_.first_scan() != nullptr) return;
    const Grid& grid = plan_.grid;
    plan_.partials_offset = scratch_.size();
    const int64_t room =
        (kScratchBytes - scratch_.size()) / std::max<int64_t>(plan_.totals_bytes, 1);
    plan_.segments = std::max<int64_t>(1, std::min(std::min(kWantedJobs, room) / grid.kept_tiles(),
                                                   grid.tiles_per_row() / kMinTilesPerSegment));
  }

  const Loop& loop_;
  const Body& body_;
  const Traits& traits_;
  const Schedule& schedule_;
  Plan& plan_;
  ScratchLayout scratch_;
  OperandPlacement placement_;
  std::vector<bool> needed_;
  std::vector<Level> levels_;
  std::vector<std::optional<Location>> places_;  // of the values that outlive a block program
};

}  // namespace

std::unique_ptr<const Plan> build_plan(const Loop& loop, const Traits& traits, CpuTiling tiling,
                                       const Dims& extents) {
  auto plan = std::make_unique<Plan>();
  plan->movers = &microkernels().moves;
  plan->grid = Grid(loop, extents, tiling);
  plan->tiling = std::move(tiling);
  plan->work = traits.work;
  plan->streams = traits.streams;
  plan->is_serial = loop.collides();
  plan->prefetch = traits.fetches ? Prefetch::ToFirstLevel : Prefetch::None;
  plan->buffers.reserve(loop.operand_count());
  for (int i = 0; i < loop.operand_count(); ++i) plan->buffers.push_back(loop.operand(i).buffer);
  return PlanBuilder(loop, traits, *plan).build() ? std::move(plan) : nullptr;
}

}  // namespace strided::cpu
