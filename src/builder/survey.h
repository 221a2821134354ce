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
  struct Entry {
    Candidate candidate;
    bool last_resort = false;
    /// Nothing unless it was asked for. One that does not compile has that as its fault.
    std::optional<Measurement> measurement;
  };
  struct Refusal {
    std::string provider;
    std::string reason;
  };

  const Node* node = nullptr;
  std::vector<Entry> entries;
  std::vector<Refusal> refusals;
  /// The one that the heuristic takes, and with measurements the one that they favour.
  Tactic first_choice;
  std::optional<Tactic> measured_choice;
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
