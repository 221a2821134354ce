#pragma once

#include <vector>

#include "builder/timing_cache.h"
#include "heuristic/analytic.h"

namespace ridgeline {

/// Those of `ranking` that a measurement times: each provider's best few, or `all`. It passes over those that
/// `allowed` refuses.
std::vector<const Ranked*> worth_timing(const std::vector<Ranked>& ranking, bool all,
                                        const std::function<bool(const Tactic&)>& allowed = {});

/// Those of `candidates` that may be used, in the order in which they should be. `candidates` are in the
/// heuristic's order. The first without a fault leads unless others were measured to be faster beyond noise,
/// and no other that is unmeasured is listed.
std::vector<Tactic> rank_tactics(const std::vector<Tactic>& candidates, const Measurements& measurements);

}  // namespace ridgeline
