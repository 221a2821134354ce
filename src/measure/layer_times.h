#pragma once

#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "runtime/execution.h"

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

/// The milliseconds that each of the plan's layers takes on the current inputs: within whole runs where the
/// device can tell, and otherwise alone. Each is the median of `samples`.
std::vector<double> layer_times(Execution& execution, int samples = 7);

/// For each execution, the median time of each of its layers. They take turns, so that a drift in the
/// machine's speed meets all alike, for about `seconds`. Each turn follows a `tick`.
std::vector<std::vector<double>> layer_times_in_turns(std::span<Execution* const> executions, double seconds,
                                                      const std::function<void()>& tick);

}  // namespace ridgeline
