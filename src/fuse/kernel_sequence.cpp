#include "fuse/kernel_sequence.h"

#include <array>
#include <stdexcept>
#include <string>
#include <utility>

#include "fuse/opening.h"
#include "fuse/primitive.h"
#include "fuse/regions.h"
#include "host/gpu.h"
#include "host/streams.h"

namespace strided {
namespace {

// A region of one node, for what lowering leaves to MLX, such as a view.
mx::array as_region(const mx::array& node) {
  std::shared_ptr<const Executable> executable;
  if (const std::optional<Meaning> meaning = meaning_of(node)) {
    RegionCode code;
    std::vector<int32_t> args;
    for (const mx::array& input : node.inputs()) {
      const int32_t& number = args.emplace_back(args.size());
      append(code,
             {NodeKind::Input, {}, to_dtype(input.dtype()), {}, shape_of(input), {&number, 1}});
    }
    std::vector<int32_t> params;
    read_params(node, meaning->kind, params);
    append(code,
           {meaning->kind, meaning->op, to_dtype(node.dtype()), args, shape_of(node), params});
    executable = Executable::get(code);
  }
  if (executable == nullptr || executable->obstacles() != nullptr) {
    throw std::invalid_argument(
        "[mlx_strided] in a shapeless trace, an op must need only our kernels at every shape, "
        "got " +
        std::string(node.primitive().name()) + ".");
  }
  return {node.shape(), node.dtype(),
          std::make_shared<Strided>(node.primitive().stream(), std::move(executable),
                                    std::vector(node.inputs().size(), Boundary::Argument)),
          node.inputs()};
}

Tape as_regions(const Arrays& inputs, mx::array root) {
  Walk walk;
  do {
    walk.run(std::array{&std::as_const(root)}, {});
  } while (open_ops(walk, CostRule(0, true)));
  lower_regions(walk, CostRule(0), false);
  const auto make = [](const Tape::Step& step, Arrays args, Arrays& values) {
    if (stock_name(*step.primitive) == "StopGradient") return values.push_back(args[0]);
    step.make_as_recorded(std::move(args), values);
    if (Strided::of(values.back()) == nullptr) values.back() = as_region(values.back());
  };
  return {inputs, Tape(inputs, {root}).replay(inputs, make)};
}

// A kernel writes only into an array that has one handle. So a value's only reader borrows the
// handle itself. One of several may not: CUDA runs a kernel beside others that read what it writes.
class Arguments {
 public:
  Arguments() = default;
  Arguments(const Arguments&) = delete;
  Arguments& operator=(const Arguments&) = delete;
  ~Arguments() {
    for (const auto& [position, owner] : loans_) *owner = std::move(arrays[position]);
  }

  void add(mx::array& value, bool is_only_read) {
    if (!is_only_read) return arrays.push_back(value);
    loans_.emplace_back(arrays.size(), &value);
    arrays.push_back(std::move(value));
  }

  Arrays arrays;

 private:
  std::vector<std::pair<size_t, mx::array*>> loans_;
};

// MLX keeps only a node's inputs until its work is done.
void keep_alive(const Arrays& arrays, const mx::Stream& stream) {
  for (const mx::array& array : arrays) {
    if (stream.device.type == mx::Device::gpu) {
      gpu::keep_alive(array, stream);
    } else {
      run_on_stream(stream, [data = array.data_shared_ptr()] {});
    }
  }
}

}  // namespace

KernelSequence::KernelSequence(const Arrays& inputs, mx::array root)
    : shape_(root.shape()),
      tape_(as_regions(inputs, std::move(root))),
      reads_(inputs.size() + tape_.constants().size() + tape_.steps().size()) {
  for (const Tape::Step& step : tape_.steps()) {
    for (const int operand : step.operands) ++reads_[operand];
  }
}

void KernelSequence::run(const Arrays& inputs, mx::array& output, const mx::Stream& stream) const {
  Arrays own = tape_.constants();
  own.reserve(own.size() + tape_.steps().size());
  const auto value = [&](size_t number) -> mx::array& {
    return number < inputs.size() ? const_cast<mx::array&>(inputs[number])
                                  : own[number - inputs.size()];
  };
  if (tape_.steps().empty()) return output.copy_shared_buffer(value(tape_.outputs()[0]));
  try {
    for (const Tape::Step& step : tape_.steps()) {
      Arguments args;
      for (const int operand : step.operands) args.add(value(operand), reads_[operand] == 1);
      const bool is_last = &step == &tape_.steps().back();
      mx::array result = is_last ? output : mx::array(step.shapes[0], step.dtypes[0], nullptr, {});
      static_cast<const Strided&>(*step.primitive)
          .executable()
          .run(args.arrays, {&result, 1}, stream);
      if (!is_last) own.push_back(std::move(result));
    }
  } catch (...) {
    keep_alive(own, stream);
    keep_alive(inputs, stream);
    throw;
  }
  keep_alive(own, stream);
}

}  // namespace strided
