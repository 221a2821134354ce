#pragma once

#include <vector>

#include "builder/pacing.h"
#include "builder/timing_cache.h"
#include "runtime/heuristic.h"

namespace ridgeline {

/// Tactics that were checked on some equal layers, and came close to each other when they were timed alone.
struct CloseRace {
  /// The job's.
  std::string key;
  std::vector<size_t> layers;
  /// The winner first.
  std::vector<Choice> rivals;
};

struct Selection {
  /// For each of the graph's `layer_nodes`.
  std::vector<Choice> choices;
  /// How many problems the deadline left unmeasured.
  size_t unmeasured = 0;
  /// Only under `-tactic_timing=in_place`.
  std::vector<CloseRace> close_races;
};

/// Chooses every layer's tactic as the knobs `select` and `tactic` say. A tactic that the cache knows to give
/// wrong output is never chosen, by the heuristic either, unless it is pinned by its id.
Selection select_tactics(Runtime& runtime, TimingCache& cache, const Graph& lowered, const Route& route,
                         const Constraints& constraints, const Pacing& pacing = {});

}  // namespace ridgeline
