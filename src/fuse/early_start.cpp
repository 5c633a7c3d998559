#include "fuse/early_start.h"

#include <algorithm>
#include <memory>

#include "fuse/primitive.h"
#include "fuse/run_order.h"
#include "host/streams.h"

namespace strided {
namespace {

// All from benchmarks/steps.py on an H200. Smaller launches are done as soon as they are encoded,
// and submitting costs the host as much as a few of them.
constexpr double kLeastMeanBytes = 16 << 20;
constexpr int64_t kFewestLaunchesTogether = 2;
// From here on MLX submits by itself.
constexpr int64_t kMostLaunches = 100;

// A kernel of ours may make more values than it reads or writes, as it does with noise.
double bytes_handled(const mx::array& node) {
  double bytes = 0;
  for (const mx::array& input : node.inputs()) bytes += static_cast<double>(input.nbytes());
  for (const mx::array& output : node.outputs()) bytes += static_cast<double>(output.nbytes());
  if (const Strided* const own = Strided::of(node)) {
    for (const Node& step : own->region().nodes())
      bytes = std::max(bytes, static_cast<double>(step.size()));
  }
  return bytes;
}

}  // namespace

// The places depend on no size, since MLX caches a CUDA graph for each way in which work is cut.
void start_early(ArrayRefs roots, ArrayRefs stops) {
  const RunOrder order(roots, {.stops = stops});
  Arrays launches;
  double bytes = 0;
  for (int position = 0; position < order.size(); ++position) {
    const mx::array& node = order[position].node;
    if (is_view(node) || !uses_gpu(node.primitive().stream())) continue;
    launches.push_back(node);
    bytes += bytes_handled(node);
  }
  const int64_t count = std::ssize(launches);
  if (bytes < static_cast<double>(count) * kLeastMeanBytes) return;
  const int64_t last = std::min(count - kFewestLaunchesTogether, kMostLaunches);
  for (int64_t done = 1, due = 1; done <= last; ++done) {
    const mx::array& node = launches[done - 1];
    auto* const own = own_primitive<Strided>(node.primitive());
    if (done < due || own == nullptr) continue;
    const std::shared_ptr<mx::Primitive> submitting = own->submitting();
    for (mx::array& output : node.outputs()) output.primitive_ptr() = submitting;
    // The device's lead grows, and with it the time in which to encode more.
    due = done + std::max(kFewestLaunchesTogether, done / 2);
  }
}

}  // namespace strided
