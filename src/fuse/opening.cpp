#include "fuse/opening.h"

#include "fuse/long_scans.h"
#include "fuse/open_fast_ops.h"
#include "host/stock_ops.h"
#include "host/streams.h"
#include "host/tracing.h"
#include "mlx/ops.h"

namespace strided {

bool open_ops(const Walk& walk, const CostRule& cost) {
  if (!walk.has_op_to_open) return false;
  const bool opens_fast_ops = cost.lowers_once() || !in_transform();
  Arrays nodes;
  for (const int number : walk.order) {
    const Walk::Vertex& vertex = walk.vertices[number];
    if (cost.opens(vertex.summary) && is_own_stream(vertex.array->primitive().stream()) &&
        (cost.lowers_once() || !may_be_on_a_tape(*vertex.array)))
      nodes.push_back(*vertex.array);
  }
  bool any = false;
  for (const mx::array& node : nodes) {
    const std::optional<FastOp> op = fast_op_of(node);
    const Meaning* const meaning = look_up(node.primitive());  // a sibling may have been opened
    if (op ? !opens_fast_ops : meaning == nullptr || meaning->kind != NodeKind::Scan) continue;
    const mx::Stream stream = node.primitive().stream();
    const Arrays values = op ? spelt_out(*op, node) : Arrays{in_short_rows(node)};
    const Arrays outputs = node.outputs();
    for (size_t i = 0; i < outputs.size(); ++i)
      become(outputs[i], mx::astype(values[i], outputs[i].dtype(), stream));
    any = true;
  }
  return any;
}

}  // namespace strided
