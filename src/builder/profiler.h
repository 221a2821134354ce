#pragma once

#include <functional>
#include <stdexcept>
#include <vector>

#include "builder/testbed.h"
#include "builder/timing_cache.h"

namespace ridgeline {

struct RaceResult {
  Measurement measurement;
  /// Its fault is an error at launch, which may be the machine's rather than the tactic's.
  bool threw = false;
};

/// A kernel faulted so that the device takes no more work.
struct DeviceBroken : std::runtime_error {
  DeviceBroken(const Kernel* culprit, const char* reason) : std::runtime_error(reason), culprit(culprit) {}

  const Kernel* culprit;
};

/// Checks each kernel's outputs (see checker.h) and times those that are right, in short alternating rounds
/// from which the slow drop out. The first kernel is the one to beat. `tick` is called between steps.
/// Throws DeviceBroken.
std::vector<RaceResult> race(Runtime& runtime, const Problem& problem, const LayerConstants& constants,
                             const std::vector<std::shared_ptr<const Kernel>>& kernels, double tolerance,
                             const std::function<void()>& tick);

}  // namespace ridgeline
