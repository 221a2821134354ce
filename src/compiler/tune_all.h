#pragma once

#include <nlohmann/json.hpp>

#include "compiler/failure.h"
#include "compiler/tuning/manifest.h"

namespace ridgeline::compiler {

// The runs of a manifest. Their paths are relative to the working folder.

/// Checks every run, since a slip in the last should not wait for all the others to be tuned. Returns an
/// entry that describes each.
nlohmann::json check_runs(const std::vector<ManifestRun>& runs, const std::string& manifest);

struct Campaign {
  /// Each run's entry, with its exit code, engine, and summary or error. Those are null if it was not tuned.
  nlohmann::json runs = nlohmann::json::array();
  /// The gravest.
  Exit exit = Exit::done;
  bool cut_short = false;
};

/// One after the other. A run that fails does not stop the next.
Campaign tune_all(const std::vector<ManifestRun>& runs, bool resume, const Observer& observer);

}  // namespace ridgeline::compiler
