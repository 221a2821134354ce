#include "measure/layer_times.h"

#include <algorithm>
#include <cmath>

#include "base/quantiles.h"

namespace ridgeline {
namespace {

/// A Replay this long hides the few microseconds that it takes to start.
constexpr double replay_ms = 0.3;
constexpr int most_copies = 32;
constexpr double burst_ms = 0.8;
constexpr int most_times = 16;

int repeats(double wanted_ms, double each_ms, int most) {
  return static_cast<int>(std::clamp(std::ceil(wanted_ms / std::max(each_ms, 1e-6)), 1.0, 1.0 * most));
}

/// Calls `visit` with each layer's index and a launch that may be repeated, in the schedule's order and with
/// the layer's inputs in place. `visit` must run the launch.
void step_through(const Execution& execution, const std::function<void(size_t, const Launch&)>& visit) {
  const std::vector<Launch> all = execution.launches();
  const Executable& executable = execution.executable();
  for (size_t step = 0; step < executable.schedule().steps.size(); ++step) {
    const size_t layer = executable.schedule().steps[step].layer;
    Launch launch{all[step].kernel, all[step].arguments};
    launch.arguments.fault = nullptr;
    void* const output = launch.arguments.outputs.front();
    if (std::ranges::count(launch.arguments.inputs, output) == 0) {
      visit(layer, launch);
      continue;
    }
    // Repeating a layer that works in place would feed it its own output.
    const Graph& graph = executable.graph();
    const int64_t bytes = graph[graph.nodes[executable.layers()[layer].node].outputs.front()].bytes();
    const std::shared_ptr<std::byte> aside = executable.runtime().weights().allocate(bytes);
    launch.arguments.outputs.front() = aside.get();
    visit(layer, launch);
    executable.runtime().device().copy(output, aside.get(), bytes);
  }
}

std::vector<double> times_alone(const Execution& execution, int samples) {
  Device& device = execution.executable().runtime().device();
  std::vector<double> result(execution.executable().layers().size());
  step_through(execution, [&](size_t layer, const Launch& launch) {
    const std::unique_ptr<Replay> once = device.record({launch});
    LaunchTimer timer(device, launch, std::min(once->run(), once->run()));
    std::vector<double> times;
    for (int i = 0; i < samples; ++i) times.push_back(timer.sample());
    result[layer] = median(times);
  });
  return result;
}

}  // namespace

LaunchTimer::LaunchTimer(Device& device, const Launch& launch, double rough_ms)
    : copies_(repeats(replay_ms, rough_ms, most_copies)),
      times_(repeats(burst_ms, rough_ms * copies_, most_times)),
      replay_(device.record(std::vector<Launch>(copies_, {launch.kernel, launch.arguments}))) {}

std::vector<double> layer_times(Execution& execution, int samples) {
  if (execution.time_each().empty()) return times_alone(execution, samples);
  std::vector<std::vector<double>> runs;
  for (int i = 0; i < samples; ++i) runs.push_back(execution.time_each());
  std::vector<double> result(execution.executable().layers().size());
  for (size_t step = 0; step < result.size(); ++step) {
    std::vector<double> times;
    for (const std::vector<double>& run : runs) times.push_back(run[step]);
    result[execution.executable().schedule().steps[step].layer] = median(times);
  }
  return result;
}

}  // namespace ridgeline
