#include "runtime/timing.h"

#include <algorithm>
#include <cmath>
#include <numeric>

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

}  // namespace

LaunchTimer::LaunchTimer(Device& device, const Launch& launch, double rough_ms)
    : copies_(repeats(replay_ms, rough_ms, most_copies)),
      times_(repeats(burst_ms, rough_ms * copies_, most_times)),
      replay_(device.record(std::vector<Launch>(copies_, {launch.kernel, launch.arguments}))) {}

double quantile(const std::vector<double>& sorted, double share) {
  const double place = share * static_cast<double>(sorted.size() - 1);
  const auto below = static_cast<size_t>(place);
  return std::lerp(sorted[below], sorted[std::min(below + 1, sorted.size() - 1)], place - below);
}

Latency latency_of(std::vector<double> times) {
  std::ranges::sort(times);
  const double mean = std::accumulate(times.begin(), times.end(), 0.0) / static_cast<double>(times.size());
  return {quantile(times, 0.5), mean, quantile(times, 0.9), quantile(times, 0.99), times.front()};
}

}  // namespace ridgeline
