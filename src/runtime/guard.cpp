#include "runtime/guard.h"

#include <algorithm>

#include "runtime/device_extremes.h"
#include "tactics/work.h"

namespace ridgeline {
namespace {

/// The share of a call's least possible time that looking may take, and the bytes that it reads in a
/// nanosecond.
constexpr double looking_share = 0.02, looking_rate = 30;
/// Over all inputs. It takes under 1% of a call of 0.3 ms.
constexpr int64_t always_affordable_bytes = 64 << 10;
/// How much faster 8 bits are than a device's `Rates` in FP32, or in 16 bits, and data in a cache than in
/// memory.
constexpr double gain_over_wide = 8, gain_over_narrow = 2, gain_of_cache = 3;

/// A low estimate, at the typical sizes.
double least_ns(const Executable& executable) {
  const DeviceInfo& device = executable.plan().device;
  const Rates& rates = device.abilities.rates;
  const double products = std::max(gain_over_wide * rates.wide, gain_over_narrow * rates.narrow);
  double ns = 0;
  for (const Executable::Layer& layer : executable.layers()) {
    const Work work = work_of(problem_of(executable.graph(), executable.graph().nodes[layer.node]));
    ns += work.products / products + work.bytes / (gain_of_cache * rates.bytes);
  }
  return ns / std::max<double>(device.processors, 1);
}

}  // namespace

Guard::Guard(const Executable& narrow, WideGraph wide_graph)
    : narrow_(narrow), wide_graph_(std::move(wide_graph)) {
  const Graph& graph = narrow.graph();
  double bytes = 1;
  for (const InputBounds& bounds : narrow.plan().findings.guard) {
    const auto port = std::ranges::find(graph.inputs, bounds.input, &Port::name);
    if (port == graph.inputs.end()) throw UserError("the plan guards '{}', which is no input", bounds.input);
    Watched& watched = watched_.emplace_back(port - graph.inputs.begin(), bounds);
    if (narrow.runtime().device().gpu() != api::host)
      watched.on_device = DeviceExtremes::executable_for(narrow.shared_runtime(), graph[port->value]);
    bytes += static_cast<double>(graph[port->value].bytes().typical());
  }
  affordable_share_ = looking_share * least_ns(narrow) * looking_rate / bytes;
}

int64_t Guard::affordable_bytes(int64_t bytes) const {
  return std::max(always_affordable_bytes / std::ssize(watched_),
                  static_cast<int64_t>(std::min(affordable_share_ * static_cast<double>(bytes), 1e18)));
}

std::shared_ptr<const Executable> Guard::wide() const {
  const std::scoped_lock lock(narrow_.runtime().mutex());
  if (wide_) return wide_;
  Graph graph = wide_graph_();
  Plan plan = narrow_.plan();
  plan.layers = unchosen_layers(graph);
  return wide_ =
             std::make_shared<const Executable>(narrow_.shared_runtime(), std::move(graph), std::move(plan));
}

}  // namespace ridgeline
