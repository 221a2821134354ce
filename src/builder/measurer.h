#pragma once

#include <vector>

#include "builder/job.h"
#include "builder/pacing.h"
#include "builder/timing_cache.h"

namespace ridgeline {

/// Tactics to be compared on one job.
struct Contest {
  const Job* job = nullptr;
  std::vector<Tactic> tactics;
  /// By tactic id, why each that was not run does not compile or fit.
  std::map<std::string, std::string> unusable;
  /// False if the deadline came first.
  bool held = false;
};

/// Brings the cache up to date for `contests`, in their order, until the deadline. Kernels are compiled in
/// parallel, across contests too, and run one at a time.
///
/// Times taken at different moments cannot be compared on a busy machine. So tactics that are new to a
/// problem race against its best cached one, and their times are stored on that one's scale.
void hold_contests(Runtime& runtime, TimingCache& cache, const Route& route, const Constraints& constraints,
                   std::vector<Contest>& contests, const Pacing& pacing);

}  // namespace ridgeline
