#pragma once

#include <nlohmann/json.hpp>
#include <optional>

#include "compiler/tuning/stored_study.h"
#include "tuner/study.h"

namespace ridgeline::compiler {

/// How many times as fast as the default route the winner is.
struct Speedup {
  double total = 1;
  /// What the default route gains at the winner's precision, if that could be measured.
  std::optional<double> from_precision;

  double from_other_knobs() const { return total / *from_precision; }
};
/// The run must have a winner.
Speedup speedup_of(const Standings& standings);

/// Null for "".
nlohmann::json text_or_null(const std::string& text);

// The documents of `tune` and `pick`, and of `inspect STUDY`.

nlohmann::json tuning_json(const Tuning& tuning);
nlohmann::json study_json(const StoredStudy& stored);

/// A measured trial, as the public headers have it.
api::Trial public_trial(const Standings& standings, const Trial& trial);

}  // namespace ridgeline::compiler
