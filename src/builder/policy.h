#pragma once

#include <vector>

#include "builder/timing_cache.h"
#include "tactics/tactic.h"

namespace ridgeline {

/// Those of `candidates` that may be used, in the order in which they should be. `candidates` are in the
/// heuristic's order. The first without a fault leads unless others were measured to be faster beyond noise,
/// and no other that is unmeasured is listed.
std::vector<Tactic> rank_tactics(const std::vector<Tactic>& candidates, const Measurements& measurements);

}  // namespace ridgeline
