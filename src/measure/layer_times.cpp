#include "measure/layer_times.h"

#include <algorithm>
#include <chrono>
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

/// For a device that cannot tell launches apart within a run. It runs them all.
std::vector<double> times_alone(const Execution& execution, const std::vector<Launch>& launches,
                                const std::vector<size_t>& layers, int samples) {
  const Executable& executable = execution.executable();
  Device& device = executable.runtime().device();
  std::vector<double> result;
  for (size_t i = 0; i < layers.size(); ++i) {
    Launch launch{launches[i].kernel, launches[i].arguments};
    launch.arguments.fault = nullptr;
    // Repeating a layer that works in place would feed it its own output.
    std::shared_ptr<std::byte> aside;
    if (std::ranges::count(launch.arguments.inputs, launch.arguments.outputs.front()) > 0) {
      const ValueId output = executable.graph().nodes[executable.layers()[layers[i]].node].outputs.front();
      aside = executable.runtime().weights().allocate(
          executable.program().bytes[output].at(execution.runner().symbols()));
      launch.arguments.outputs.front() = aside.get();
    }
    const std::unique_ptr<Replay> once = device.record({launch});
    LaunchTimer timer(device, launch, std::min(once->run(), once->run()));
    std::vector<double> times;
    for (int k = 0; k < samples; ++k) times.push_back(timer.sample());
    result.push_back(median(times));
    if (aside) device.record({{launches[i].kernel, launches[i].arguments}})->run();
  }
  return result;
}

/// Of one segment's layers, which it runs.
std::vector<double> times_in_place(const Execution& execution, const std::vector<Launch>& launches,
                                   const std::vector<size_t>& layers, int samples) {
  const std::unique_ptr<Replay> replay = execution.executable().runtime().device().record(launches);
  if (replay->time_each().empty()) return times_alone(execution, launches, layers, samples);
  std::vector<std::vector<double>> runs(layers.size());
  for (int k = 0; k < samples; ++k) {
    const std::vector<double> times = replay->time_each();
    for (size_t i = 0; i < layers.size(); ++i) runs[i].push_back(times[i]);
  }
  std::vector<double> result;
  for (const std::vector<double>& times : runs) result.push_back(median(times));
  return result;
}

}  // namespace

LaunchTimer::LaunchTimer(Device& device, const Launch& launch, double rough_ms)
    : copies_(repeats(replay_ms, rough_ms, most_copies)),
      times_(repeats(burst_ms, rough_ms * copies_, most_times)),
      replay_(device.record(std::vector<Launch>(copies_, {launch.kernel, launch.arguments}))) {}

std::vector<double> layer_times(Execution& execution, int samples) {
  std::vector<double> result(execution.executable().layers().size());
  // A loop's later trips are taken to last as long as its first.
  std::map<std::vector<size_t>, std::vector<double>> timed;
  execution.run([&](const std::vector<Launch>& launches, const std::vector<size_t>& layers) {
    if (layers.empty()) return;
    const auto [entry, fresh] = timed.try_emplace(layers);
    if (fresh) entry->second = times_in_place(execution, launches, layers, samples);
    if (!fresh) execution.executable().runtime().device().queue(launches, nullptr);
    for (size_t i = 0; i < layers.size(); ++i) result[layers[i]] += entry->second[i];
  });
  return result;
}

std::vector<std::vector<double>> layer_times_in_turns(std::span<Execution* const> executions, double seconds,
                                                      const std::function<void()>& tick) {
  // So few rounds say so little that they may take several times as long.
  constexpr int sure_rounds = 3, most_rounds = 7, patience = 4;
  const auto start = std::chrono::steady_clock::now();
  // By execution, layer and round.
  std::vector<std::vector<std::vector<double>>> taken(executions.size());
  for (int rounds = 0; rounds < most_rounds; ++rounds) {
    const std::chrono::duration<double> spent = std::chrono::steady_clock::now() - start;
    if (rounds > 0 && spent.count() > seconds * (rounds < sure_rounds ? patience : 1)) break;
    for (size_t i = 0; i < executions.size(); ++i) {
      tick();
      const std::vector<double> times = layer_times(*executions[i], 1);
      taken[i].resize(times.size());
      for (size_t layer = 0; layer < times.size(); ++layer) taken[i][layer].push_back(times[layer]);
    }
  }
  // Not the least: on a GPU, a stall in one layer makes all the others seem shorter.
  std::vector<std::vector<double>> medians(executions.size());
  for (size_t i = 0; i < executions.size(); ++i) {
    for (const std::vector<double>& rounds : taken[i]) medians[i].push_back(median(rounds));
  }
  return medians;
}

}  // namespace ridgeline
