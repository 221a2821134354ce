#pragma once

#include <memory>
#include <vector>

#include "tactics/device.h"

namespace ridgeline {

/// Times one launch as it runs in an engine: among others in one Replay, so that starting the Replay is not
/// counted against it. Repeating the launch must not change its inputs.
class LaunchTimer {
 public:
  /// `rough_ms` is what a Replay of the launch alone took.
  LaunchTimer(Device& device, const Launch& launch, double rough_ms);

  /// The milliseconds of one launch, over a short burst.
  double sample() { return replay_->run(times_) / copies_; }

 private:
  int copies_;
  int times_;
  std::unique_ptr<Replay> replay_;
};

/// Of a set of times, in milliseconds.
struct Latency {
  double median = 0;
  double mean = 0;
  double p90 = 0;
  double p99 = 0;
  double min = 0;
};
/// There is at least one time.
Latency latency_of(std::vector<double> times);

/// The value that `share` of them lie below, by interpolation. There must be at least one.
double quantile(const std::vector<double>& sorted, double share);

}  // namespace ridgeline
