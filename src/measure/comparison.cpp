#include "measure/comparison.h"

#include <algorithm>
#include <cmath>
#include <vector>

namespace ridgeline {
namespace {

/// Two loads of one plan differ by about this much however long they are timed, as their memory lies
/// elsewhere.
constexpr double least_noise = 0.004;
/// Keeps the ratio defined for an engine that launches nothing.
constexpr double shortest_ms = 1e-6;

}  // namespace

double turn_seconds(double latency_ms) {
  return (latency_ms < rewarm_below_ms ? 2 * latency_ms + turn_ms : latency_ms) / 1000;
}

Comparison compare_rounds(std::span<const double> times, std::span<const double> rival_times) {
  std::vector<double> logs;
  for (size_t i = 0; i < times.size(); ++i) {
    logs.push_back(std::log(std::max(times[i], shortest_ms) / std::max(rival_times[i], shortest_ms)));
  }
  const double centre = median(logs);
  for (double& value : logs) value = std::abs(value - centre);

  // For normal noise, a median's standard error is 1.86 median deviations over the root of the count. Few
  // rounds tell little of the spread, so they get a wider margin and a higher floor.
  const auto count = static_cast<double>(logs.size());
  const double standard_error = 1.86 * median(logs) / std::sqrt(count);
  const double floor = count < 5 ? 0.12 / count : least_noise;
  return {std::exp(centre), std::max(floor, std::expm1((2.3 + 6 / count) * standard_error))};
}

}  // namespace ridgeline
