#pragma once

#include <optional>
#include <string>
#include <vector>

#include "builder/pacing.h"
#include "builder/timing_cache.h"
#include "runtime/heuristic.h"

namespace ridgeline {

/// What every provider has for one layer.
struct LayerSurvey {
  const Node* node = nullptr;
  Ranking ranking;
  RankingTimes times;
  /// Empty unless they were asked for. A tactic that does not compile has that as its fault.
  Measurements measurements;
  /// The one that the heuristic takes, and the one that was measured to take the least time.
  Tactic first_choice;
  std::optional<Tactic> fastest;

  /// The first choice's measured time over the least of all, if it has one.
  std::optional<double> cost_of_first_choice() const;
};

struct SurveyOptions {
  /// Only the layers whose name, or one of whose ONNX nodes, matches.
  std::string glob = "*";
  Depth depth = Depth::likely;
  /// Checks and times all candidates, but last resorts only where there is nothing else.
  bool measure = false;
  Constraints constraints;
};

/// In the order of the layers of `lowered`, into which the result points.
std::vector<LayerSurvey> survey_tactics(Runtime& runtime, TimingCache& cache, const Graph& lowered,
                                        const Route& route, const SurveyOptions& options,
                                        const Pacing& pacing = {});

}  // namespace ridgeline
