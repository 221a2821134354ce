#pragma once

#include <functional>
#include <vector>

#include "builder/testbed.h"
#include "builder/timing_cache.h"

namespace ridgeline {

struct RaceResult {
  Measurement measurement;
  /// Its fault is an error at launch, which may be the machine's rather than the tactic's.
  bool threw = false;
};

/// Checks each kernel's outputs (see checker.h) and times those that are right, in short alternating rounds
/// from which the slow drop out. The first kernel is the one to beat. `tick` is called between steps.
std::vector<RaceResult> race(Runtime& runtime, const Problem& problem, const LayerConstants& constants,
                             const std::vector<std::shared_ptr<const Kernel>>& kernels, double tolerance,
                             const std::function<void()>& tick);

}  // namespace ridgeline
