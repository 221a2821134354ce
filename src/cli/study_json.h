#pragma once

#include <optional>

#include "cli/study_output.h"
#include "tuner/study.h"

namespace ridgeline::cli {

/// How many times as fast as the default route the winner is.
struct Speedup {
  double total = 1;
  /// What the default route gains at the winner's precision, if that could be measured.
  std::optional<double> from_precision;

  double from_other_knobs() const { return total / *from_precision; }
};
/// The run must have a winner.
Speedup speedup_of(const Standings& standings);

// The documents of `tune` and `pick`, of `tune --dry-run`, and of `inspect STUDY`.
void print_summary_json(const Standings& standings, const TuneFiles& files);
void print_routes_json(Search search, const std::vector<Route>& routes);
void print_study_json(const Standings& standings, const Study& study, const std::filesystem::path& path);

}  // namespace ridgeline::cli
