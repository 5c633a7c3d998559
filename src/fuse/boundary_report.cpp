#include "fuse/boundary_report.h"

#include <array>

#include "fuse/batch.h"
#include "fuse/summary.h"

namespace strided {
namespace {

struct Wording {
  std::string_view reason;
  std::string_view remedy;
};

constexpr auto kWordings = std::to_array<Wording>({
    {"a reshape mixes the axes that the kernel runs along"},
    {"a reduction would be repeated, or runs along other axes"},
    {"its pieces cross a reduced axis, or are too many"},
    {"a costly step would be computed several times over"},
    {"an update is stored into its array before anything reads that"},
    {"the region is at its size limit"},
    {"already evaluated"},
    {"an argument of the call, or made before it", "fuse or compile the code that makes it too"},
    {"used outside the region too"},
    {"a result of the call too"},
    {"held by a Python variable, or by a lazy array outside the call",
     "drop that reference before lowering"},
    {"not an op that mlx_strided runs"},
    {"on another stream", "use one stream for both"},
});
static_assert(kWordings.size() == static_cast<size_t>(Boundary::OtherStream) + 1);

// A view says little about where a value comes from, unless it is itself the cause.
std::string_view op_of(const Region& region, size_t result, bool names_views) {
  const std::vector<Node>& nodes = region.nodes();
  const Node* node = &nodes[region.results()[result]];
  while (!names_views && !writes_memory(node->kind) && nodes[node->args[0]].kind != NodeKind::Input)
    node = &nodes[node->args[0]];
  return node->name();
}

std::string_view op_of(const mx::array& array, bool names_views) {
  size_t result = array.sibling_position();
  if (const Strided* own = Strided::of(array)) return op_of(own->region(), result, names_views);
  if (const Pick* pick = Pick::of(array); pick != nullptr && is_pending(array.inputs()[0])) {
    result += pick->first();
    for (const Batch::Member& member : Batch::of(array.inputs()[0])->members()) {
      if (result < member.results.size())
        return op_of(member.primitive->region(), result, names_views);
      result -= member.results.size();
    }
  }
  return as_compiled(array.primitive()) != nullptr ? "Compiled" : array.primitive().name();
}

// Past the nodes that lowering puts before an input.
const mx::array& source_of(const mx::array& input) {
  const mx::array* array = &input;
  while (is_pending(*array)) {
    const std::string_view name = stock_name(array->primitive());
    if (name != "Depends" && name != "StopGradient") break;
    array = &array->inputs()[array->sibling_position()];
  }
  return *array;
}

// Whether a kernel that went on through this input could spare writing an array.
bool has_work_to_take(const mx::array* array) {
  for (; is_pending(*array); array = array->inputs().data()) {
    const Summary summary = summarize(*array);
    // What holds a split key is the state of `mx.random`.
    if (summary.form == Summary::Opaque || summary.meaning.kind == NodeKind::RandomBits) break;
    if (summary.form == Summary::Lowered || writes_memory(summary.meaning.kind)) return true;
  }
  return false;
}

}  // namespace

BoundaryReport describe_boundary(Boundary boundary, const mx::array& input) {
  const mx::array& source = source_of(input);
  if (!is_pending(source)) return {"", kWordings[static_cast<int>(Boundary::Evaluated)].reason};
  // A trace's placeholder stands for an argument, which may be lazy in this call.
  if (boundary == Boundary::Evaluated) boundary = Boundary::Argument;
  const auto [reason, remedy] = kWordings[static_cast<int>(boundary)];
  return {std::string(op_of(source, boundary == Boundary::Reshape)), reason,
          !remedy.empty() && has_work_to_take(&source) ? remedy : ""};
}

}  // namespace strided
