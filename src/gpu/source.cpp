#include "gpu/source.h"

#include <algorithm>
#include <sstream>

#include "gpu/plan/shifted_sums.h"

namespace strided::gpu {
namespace {

using Text = std::ostringstream;

// Half-type values are held as their bits.
std::string_view msl_type(Type type) { return is_half(type) ? "u16" : type_name(type); }

std::string_view unsigned_type(Type type) {
  constexpr std::array kBySize{"", "u8", "u16", "", "u32", "", "", "", "u64"};
  return kBySize[item_bytes(type)];
}

std::string from_bits(Type type, const std::string& bits) {
  Text text;
  text << "as_type<" << msl_type(type) << ">(" << unsigned_type(type) << "(" << bits << "))";
  return text.str();
}

std::string to_bits(Type type, const std::string& value) {
  return "Bits(as_type<" + std::string(unsigned_type(type)) + ">(" + value + "))";
}

std::string value(int step) { return "v" + std::to_string(step); }

std::vector<int> fold_steps(const Body& body) {
  std::vector<int> folds;
  for (int i = 0; i < std::ssize(body.steps); ++i) {
    if (body.steps[i].accumulates()) folds.push_back(i);
  }
  return folds;
}

template <typename Wanted>
void write_each(Text& text, std::string_view name, int begin, int end, Wanted wanted) {
  text << "#define EACH_" << name << "(X)";
  for (int i = begin; i < end; ++i) {
    if (wanted(i)) text << " X(" << i << ")";
  }
  text << "\n";
}

std::string declarations(const Launch& launch) {
  const Loop& loop = launch.loop;
  const int loads = static_cast<int>(loop.loads.size());
  Text text;
  text << "typedef " << (launch.wide ? "ulong" : "uint") << " Index;\n"
       << "typedef " << (carrier_bytes(loop) == 8 ? "ulong" : "uint") << " Bits;\n"
       << "enum { kLoads = " << loads << ", kStores = " << loop.stores.size()
       << ", kConstants = " << loop.body.constants.size()
       << ", kFolds = " << fold_steps(loop.body).size();
  for (const args::Sizes* sizes : {&launch.sizes, &launch.packed.counts}) {
    for (const auto& [name, size] : *sizes) text << ", " << name << " = " << size;
  }
  text << " };\ntemplate <int I> struct Operand;\n";
  for (int i = 0; i < loop.operand_count(); ++i) {
    const Access& access = launch.access[i];
    text << "template <> struct Operand<" << i
         << "> { enum { kBytes = " << item_bytes(loop.operand(i).type)
         << ", kIsPosition = " << (loop.operand(i).buffer == kNoBuffer)
         << ", kIsMisaligned = " << access.misaligned << ", kIsRepeated = " << access.repeated
         << ", kReadsAhead = " << (access.reads_ahead && launch.reads_ahead)
         << ", kWays = " << access.ways << ", kWay = " << access.way
         << ", kLeader = " << access.leader << ", kStage = " << access.stage
         << ", kChunk = " << access.chunk_bytes << ", kIsRagged = " << access.ragged
         << ", kCopyRank = " << access.copy_rank << ", kHeld = " << access.held
         << ", kRunsAcross = " << access.runs_across << ", kFirstPass = " << access.first_pass
         << ", kIsIndexed = " << loop.operand(i).jumps.has_value() << ", kTwin = " << access.twin
         << ", kIsSameInEachRow = " << access.same_in_each_row
         << ", kJumpsInRun = " << access.jumps_in_run << " }; };\n";
  }
  if (loop.stores[0].jumps) text << "#define HAS_SCATTER\n";
  if (loop.body.first_scan() != nullptr) text << "#define HAS_SCANS\n";
  if (std::ranges::any_of(loop.body.steps, &Step::is_shifted)) text << "#define HAS_SHIFTED_SUMS\n";
  const auto all = [](int) { return true; };
  const auto is_scalar = [&](int i) { return launch.access[i].scalar; };
  write_each(text, "SCALAR", 0, loads, is_scalar);
  write_each(text, "LOAD", 0, loads, [&](int i) { return !is_scalar(i) && !loop.loads[i].jumps; });
  write_each(text, "GATHER", 0, loads, [&](int i) { return loop.loads[i].jumps.has_value(); });
  write_each(text, "STORE", loads, loop.operand_count(), all);
  const auto is_staged = [&](int i) { return launch.access[i].stage >= 0; };
  write_each(text, "STAGED_LOAD", 0, loads, is_staged);
  write_each(text, "STAGED_STORE", loads, loop.operand_count(), is_staged);
  write_each(text, "PASS", 1, schedule(loop).passes + 1, all);
  return text.str();
}

// For each step, whether several of a thread's items have the same value of it.
std::vector<bool> repeated_steps(const Launch& launch) {
  const Loop& loop = launch.loop;
  std::vector<bool> repeated;
  for (const Step& step : loop.body.steps) {
    if (step.load()) {
      const Access& access = launch.access[*step.load()];
      repeated.push_back(
          access.scalar || access.repeated ||
          (loop.body.reduces() && !loop.varies_within_row(loop.loads[*step.load()])));
    } else if (step.kind == StepKind::Scan) {
      repeated.push_back(false);
    } else {
      repeated.push_back(step.kind == StepKind::Reduce ||
                         std::all_of(step.args.begin(), step.args.begin() + step.arity(),
                                     [&](int arg) { return repeated[arg]; }));
    }
  }
  return repeated;
}

// Each op is a function of its own, so that no compiler contracts two of them.
void write_op(Text& text, const Body& body, int number, bool is_repeated) {
  const Step& step = body.steps[number];
  // CUDA's divide() branches, so the compiler would repeat it for each item. The bits are the same.
  std::string_view code = is_repeated && step.op == Op::Divide ? "a / b" : info(step.op).msl;
  if (step.op == Op::Maximum && step.takes_either_zero()) code = "highest(a, b)";
  if (step.op == Op::Minimum && step.takes_either_zero()) code = "lowest(a, b)";
  text << "INLINE " << msl_type(step.type) << " op" << number << "(";
  for (int arg = 0; arg < info(step.op).arity; ++arg) {
    const Type type = step.accumulates() ? step.type : body.steps[step.args[arg]].type;
    text << (arg > 0 ? ", " : "") << msl_type(type) << " " << "abc"[arg];
  }
  text << ") { return " << msl_type(step.type) << "(" << code << "); }\n";
}

// The bits that a step widens, or negates and widens; empty if it does something else.
std::string half_bits(const Body& body, int number, Type half) {
  const Step& step = body.steps[number];
  if (step.kind == StepKind::Map && step.op == Op::Negative) {
    const std::string bits = half_bits(body, step.args[0], half);
    return bits.empty() ? bits : "u16(" + bits + " ^ 0x8000u)";
  }
  const bool widens = step.kind == StepKind::Cast && body.steps[step.args[0]].type == half;
  return widens ? value(step.args[0]) : "";
}

// The start of the name of a function that does an op on half types' bits and rounds; else empty.
std::string_view half_function(Op op, Type half) {
  if (op == Op::Multiply || op == Op::Square) return "times";
  if (op == Op::Add || op == Op::Subtract) return op == Op::Add ? "plus" : "minus";
  if (half != Type::BF16) return "";
  return op == Op::Divide ? "over" : op == Op::Erf ? "erf" : op == Op::Sigmoid ? "sigmoid" : "";
}

// A rounding together with the op that it rounds, where that is quicker; else empty.
std::string half_op(const Body& body, const Step& rounding) {
  const Step& step = body.steps[rounding.args[0]];
  const std::string name(half_function(step.op, rounding.type));
  if (step.kind != StepKind::Map || name.empty()) return "";
  const std::string a = half_bits(body, step.args[0], rounding.type);
  const std::string b = half_bits(body, step.args[step.arity() - 1], rounding.type);
  if (a.empty() || b.empty()) return "";
  const bool is_unary = step.arity() == 1 && step.op != Op::Square;
  return name + "_" + std::string(type_name(rounding.type)) + "(" + a + (is_unary ? "" : ", " + b) +
         ")";
}

std::string cast(const Body& body, const Step& step) {
  const Step& source = body.steps[step.args[0]];
  const auto call = [](const char* prefix, Type half, int operand) {
    return prefix + std::string(type_name(half)) + "(" + value(operand) + ")";
  };
  if (is_half(step.type)) {
    const std::string both = half_op(body, step);
    return both.empty() ? call("to_", step.type, step.args[0]) : both;
  }
  if (!is_half(source.type))
    return "convert<" + std::string(type_name(step.type)) + ">(" + value(step.args[0]) + ")";
  const bool rounds = source.kind == StepKind::Cast && half_op(body, source).empty();
  return rounds ? call("round_", source.type, source.args[0])
                : call("from_", source.type, step.args[0]);
}

std::string expression(const Launch& launch, int number, int fold) {
  const Body& body = launch.loop.body;
  const Step& step = body.steps[number];
  const std::string first = value(step.args[0]);
  const std::string type(msl_type(step.type));
  switch (step.kind) {
    case StepKind::Load:
      return from_bits(
          step.type, (launch.access[step.args[0]].scalar ? "uniforms.scalars.of[" : "element.of[") +
                         std::to_string(step.args[0]) + "]");
    case StepKind::Gather:
      return from_bits(step.type, "element.of[" + std::to_string(*step.load()) + "]");
    case StepKind::Scatter:
      return value(step.args[1]);
    case StepKind::Constant:
      return from_bits(step.type, "uniforms.constants[" + std::to_string(step.args[0]) + "]");
    case StepKind::Reduce:
      return from_bits(step.type, "folded.of[" + std::to_string(fold) + "]");
    case StepKind::Scan:
      return from_bits(step.type, "element.scanned[" + std::to_string(fold) + "]");
    case StepKind::Bitcast:
      return "as_type<" + type + ">(" + first + ")";
    case StepKind::Cast:
      return cast(body, step);
    case StepKind::Map:
      break;
  }
  std::string call = "op" + std::to_string(number) + "(" + first;
  for (int arg = 1; arg < step.arity(); ++arg) call += ", " + value(step.args[arg]);
  return call + ")";
}

// Functions of a reduction's number, which is a constant once the kernel's loops are unrolled.
void write_folds(Text& text, const Loop& loop) {
  const std::vector<int> folds = fold_steps(loop.body);
  const auto write = [&](std::string_view signature, const auto& answer) {
    text << "INLINE " << signature << " { return ";
    for (size_t f = 0; f < folds.size(); ++f) {
      if (f + 1 < folds.size()) text << "f == " << f << " ? ";
      text << answer(folds[f], loop.body.steps[folds[f]])
           << (f + 1 < folds.size() ? " : " : "; }\n");
    }
  };
  const Schedule when = schedule(loop);
  write("int pass_of(int f)", [&](int number, const Step& step) {
    return step.kind == StepKind::Scan || step.is_shifted() ? 0 : when.pass[number];
  });
  if (std::ranges::any_of(loop.body.steps, &Step::is_shifted)) {
    write("int first_of(int f)", [&](int number, const Step& step) {
      const int first = step.is_shifted() ? shifted_sum_at(loop, number).value().first : number;
      return std::ranges::find(folds, first) - folds.begin();
    });
    write("int shift_of(int f)", [&](int, const Step& step) {
      const Op term = loop.body.steps[step.args[0]].op;
      return !step.is_shifted() ? 0 : term == Op::Exp ? 1 : term == Op::Square ? 2 : 3;
    });
  }
  if (loop.body.first_scan() != nullptr) {
    write("uint scanning_passes(int f)", [&](int number, const Step& step) {
      unsigned passes = 0;
      for (int pass = 1; step.kind == StepKind::Scan && pass <= when.walks(); ++pass)
        passes |= steps_of_pass(loop, when, pass)[number] ? 1U << pass : 0;
      return passes;
    });
    write("bool is_exclusive(int f)", [](int, const Step& step) { return step.is_exclusive(); });
  }
  write("bool is_wide(int f)", [](int, const Step& step) { return item_bytes(step.type) == 8; });
  write("bool is_float_sum(int f)", [](int, const Step& step) { return is_float_sum(step); });
  write("Bits identity(int f)", [](int, const Step& step) {
    return "Bits(" + std::to_string(identity_bits(step.op, step.type)) + "ul)";
  });
  write("Bits combine(int f, Bits a, Bits b)", [](int number, const Step& step) {
    return to_bits(step.type, "op" + std::to_string(number) + "(" + from_bits(step.type, "a") +
                                  ", " + from_bits(step.type, "b") + ")");
  });
}

// Only the steps that lead to a gather's offset, which the compiler would take long to pick out.
void write_offsets(Text& text, const Launch& launch) {
  const Body& body = launch.loop.body;
  for (const Step& gather : body.steps) {
    if (gather.kind != StepKind::Gather) continue;
    text << "template <> INLINE Index offset_of<" << *gather.load()
         << ">(thread const Uniforms& uniforms, thread const Element& element) {\n";
    const std::vector<bool> needed = body.needed_by(
        {gather.args[0]}, [&](int i) { return body.steps[i].kind == StepKind::Gather; });
    for (int i = 0; i < std::ssize(needed); ++i) {
      if (needed[i])
        text << "  const " << msl_type(body.steps[i].type) << " " << value(i) << " = "
             << expression(launch, i, 0) << ";\n";
    }
    text << "  return Index(" << value(gather.args[0]) << ");\n}\n";
  }
}

// What metal/scatter.h needs to know of the store.
void write_scatter(Text& text, const Step& step) {
  const std::string half(type_name(step.type));
  const std::string_view type = is_half(step.type) ? "f32" : type_name(step.type);
  const auto operand = [&](const std::string& bits) {
    return is_half(step.type) ? "from_" + half + "(u16(" + bits + "))" : from_bits(step.type, bits);
  };
  text << "#include \"atomics.h\"\nenum { kJoins = " << (step.op != kAssign)
       << ", kAdds = " << (step.op == Op::Add) << " };\n"
       << "typedef " << (is_half(step.type) ? "Is_" + half : half) << " Scattered;\n"
       << "INLINE Bits joined(Bits old, Bits update) {\n  const " << type
       << " a = " << operand("old") << ", b = " << operand("update") << ";\n";
  const std::string result =
      std::string(type) + "(" + std::string(step.op == kAssign ? "b" : info(step.op).msl) + ")";
  text << "  return "
       << to_bits(step.type, is_half(step.type) ? "to_" + half + "(" + result + ")" : result)
       << ";\n}\n"
       << "#include \"scatter.h\"\n";
}

std::string steps(const Launch& launch) {
  const Loop& loop = launch.loop;
  const Body& body = loop.body;
  const std::vector<bool> repeated = repeated_steps(launch);
  Text text;
  for (int i = 0; i < std::ssize(body.steps); ++i) {
    if (body.steps[i].kind >= StepKind::Map) write_op(text, body, i, repeated[i]);
  }
  if (body.reduces()) write_folds(text, loop);
  write_offsets(text, launch);
  const Step& first_result = body.steps[body.results[0]];
  if (first_result.kind == StepKind::Scatter) write_scatter(text, first_result);
  text << "INLINE void compute(thread const Uniforms& uniforms, thread Element& element, "
          "thread const Folds& folded, thread Folds& terms) {\n";
  int fold = 0;
  for (int i = 0; i < std::ssize(body.steps); ++i) {
    const Step& step = body.steps[i];
    text << "  const " << msl_type(step.type) << " " << value(i) << " = "
         << expression(launch, i, fold) << ";\n";
    if (!step.accumulates()) continue;
    const int term = step.is_shifted() ? shifted_sum_at(loop, i).value().centre : step.args[0];
    text << "  terms.of[" << fold++ << "] = " << to_bits(step.type, value(term)) << ";\n";
  }
  for (size_t i = 0; i < loop.stores.size(); ++i) {
    text << "  element.of[" << loop.loads.size() + i
         << "] = " << to_bits(loop.stores[i].type, value(body.results[i])) << ";\n";
  }
  if (first_result.kind == StepKind::Scatter) {
    text << "  element.offset = Index(" << value(first_result.args[0])
         << ");\n  element.is_stored = " << value(first_result.args[2]) << " != 0;\n";
  }
  text << "}\n";
  return text.str();
}

// In the order of Skeleton. Each has a file of metal/, and records in arguments.h.
constexpr std::array kSkeletonNames{"rows", "tiles", "reduce", "tile_folds"};
constexpr std::array kSkeletonRecords{"ROWS", "TILES", "REDUCE", "TILE_FOLDS"};

std::string skeleton_includes(const Launch& launch) {
  std::vector<std::string> files;
  if (launch.loop.body.reduces()) files.emplace_back("folds");
  if (launch.skeleton == Skeleton::Tiles || launch.skeleton == Skeleton::TileFolds) {
    const bool is_async =
        std::ranges::any_of(std::span(launch.access).first(launch.loop.loads.size()),
                            [](const Access& load) { return load.stage >= 0 && load.held == 0; });
    files.insert(files.end(),
                 {"tile_boxes", "tile_storage", is_async ? "tile_loads_async" : "tile_loads_held"});
  }
  if (launch.skeleton == Skeleton::Reduce) files.emplace_back("lanes");
  if (launch.loop.body.first_scan() != nullptr) files.emplace_back("scans");
  if (std::ranges::any_of(launch.loop.body.steps, &Step::is_shifted))
    files.emplace_back("shifted_sums");
  files.emplace_back(kSkeletonNames[static_cast<int>(launch.skeleton)]);
  std::string text;
  for (const std::string& file : files) text += "#include \"" + file + ".h\"\n";
  return text;
}

std::string_view fold_name(Op op) {
  if (op == Op::Maximum || op == Op::Minimum) return op == Op::Maximum ? "max" : "min";
  return op == Op::Add ? "sum" : "prod";
}

// Up to three of its ops: reductions first, then scatters, gathers and costly ops, then the rest.
std::string main_ops(const Body& body) {
  constexpr size_t kMostOps = 3;
  std::vector<Step> steps = body.steps;
  std::ranges::stable_sort(steps, std::greater{}, [](const Step& step) {
    return std::tuple(step.accumulates(), step.kind == StepKind::Scatter,
                      step.kind == StepKind::Gather, is_costly(step));
  });
  std::vector<std::string_view> names;
  for (const Step& step : steps) {
    std::string_view name;
    if (step.kind == StepKind::Map) name = info(step.op).name;
    if (step.kind == StepKind::Reduce) name = fold_name(step.op);
    if (step.kind == StepKind::Scan) name = "scan";
    if (step.kind == StepKind::Gather) name = "gather";
    if (step.kind == StepKind::Scatter) name = "scatter";
    if (name.empty()) continue;
    if (names.size() < kMostOps && std::ranges::count(names, name) == 0) names.push_back(name);
  }
  std::string text;
  for (const std::string_view name : names) (text += "_") += name;
  return names.empty() ? "_copy" : text;
}

// The member of Buffers that each slot fills.
std::vector<std::string> slot_targets(const Loop& loop) {
  std::vector<std::string> targets;
  for (int i = 0; i < loop.operand_count(); ++i) {
    if (loop.operand(i).buffer == kNoBuffer) continue;
    const auto store = i - std::ssize(loop.loads);
    targets.push_back(store < 0 ? "buffers.loads[" + std::to_string(i) + "]"
                                : "buffers.stores[" + std::to_string(store) + "]");
  }
  return targets;
}

// An entry point's parameters, and the statements that fill Buffers from them.
struct Binding {
  std::vector<std::string> parameters;
  std::string statements;

  void declare(bool written) {
    parameters.push_back((written ? "device uchar* b" : "const device uchar* b") +
                         std::to_string(parameters.size()));
  }
  void assign(const std::string& target, size_t parameter) {
    statements += "  " + target + " = b" + std::to_string(parameter) + ";\n";
  }
};

Binding bind_one(const Loop& loop) {
  const std::vector<std::string> targets = slot_targets(loop);
  Binding binding;
  for (size_t slot = 0; slot < targets.size(); ++slot) {
    binding.declare(slot + loop.stores.size() >= targets.size());
    binding.assign(targets[slot], slot);
  }
  return binding;
}

Binding bind_from_table(const Loop& loop, int buffers) {
  Binding binding{
      {"const __grid_constant__ BufferTable<" + std::to_string(std::max(buffers, 1)) + "> table"}};
  int slot = 0;
  for (const std::string& target : slot_targets(loop))
    binding.statements += "  " + target + " = table.of(" + std::to_string(slot++) + ", group.z);\n";
  return binding;
}

// One branch for each member: an array of the pointers would not stay in registers.
Binding bind_from_slots(const Loop& loop, const BatchLayout& layout, int buffers) {
  const std::vector<std::string> targets = slot_targets(loop);
  Binding binding;
  for (int column = 0; column < layout.shared; ++column) binding.declare(false);
  for (int member = 0; member < layout.members_in(buffers); ++member) {
    for (int own = 0; own < layout.own(); ++own)
      binding.declare(layout.written[layout.shared + own]);
    if (member > 0) binding.statements += "  if (group.z == " + std::to_string(member) + ") {\n";
    for (size_t slot = 0; slot < targets.size(); ++slot) {
      const int column = layout.column_of_slot[slot];
      if (column != BatchLayout::kUnbound && (member == 0 || column >= layout.shared))
        binding.assign(targets[slot], column + member * layout.step(column));
    }
    if (member > 0) binding.statements += "  }\n";
  }
  return binding;
}

EntryPoint entry_point(const Launch& launch, std::string name, Binding binding) {
  static_assert(DeviceLimits{}.max_threads == 256);
  return {
      .name = std::move(name),
      .launch_bounds = "256, RESIDENT_GROUPS",
      .buffers = std::move(binding.parameters),
      .storage_quads = std::to_string(std::max<int64_t>(1, ceil_div(launch.threadgroup_bytes, 16))),
      .body = "  Buffers buffers = {};\n" + binding.statements +
              "  const Group in_grid = {args.common.first.x + group.x, args.common.first.y + "
              "group.y};\n"
              "  run_kernel(buffers, args, in_grid, place, (threadgroup uchar*)storage);\n"};
}

Source write(const Launch& launch, const std::string& prefix, Binding binding,
             const Dialect& dialect) {
  const auto skeleton = static_cast<int>(launch.skeleton);
  const std::string name = prefix + kSkeletonNames[skeleton] + main_ops(launch.loop.body);
  const bool has_functions = std::ranges::any_of(launch.loop.body.steps, is_costly);
  Text text;
  text << (has_functions ? "#include \"functions.h\"\n" : "") << declarations(launch)
       << "#define LOOP_RECORDS\n#define " << kSkeletonRecords[skeleton] << "_RECORDS\n"
       << "#include \"arguments.h\"\n#include \"access.h\"\n"
       << steps(launch) << skeleton_includes(launch)
       << entry_point(launch, name, std::move(binding)).text(dialect);
  return {name, text.str()};
}

std::string filled(std::string_view pattern, const std::string& value) {
  std::string text(pattern);
  const size_t blank = text.find("{}");
  return blank == std::string::npos ? text : text.replace(blank, 2, value);
}

}  // namespace

std::string EntryPoint::text(const Dialect& dialect) const {
  Text text;
  text << filled(dialect.kernel, launch_bounds) << " " << name << "(\n    ";
  for (size_t slot = 0; slot < buffers.size(); ++slot)
    text << buffers[slot] << filled(dialect.slot, std::to_string(slot)) << ",\n    ";
  text << filled(dialect.arguments, std::to_string(buffers.size())) << "\n  " << dialect.threadgroup
       << " uint4 storage[" << storage_quads << "];\n"
       << body << "}\n";
  return text.str();
}

Source write_kernel(const Launch& launch, const Dialect& dialect) {
  return write(launch, "strided_", bind_one(launch.loop), dialect);
}

Source write_batched_kernel(const Launch& launch, const BatchLayout& layout, const Device& device) {
  const int buffers = most_buffers(launch.argument_bytes(), device);
  return write(launch, "strided_batched_",
               device.dialect.has_buffer_table ? bind_from_table(launch.loop, buffers)
                                               : bind_from_slots(launch.loop, layout, buffers),
               device.dialect);
}

}  // namespace strided::gpu
