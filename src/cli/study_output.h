#pragma once

#include <filesystem>

#include "cli/command.h"
#include "tuner/standings.h"

namespace ridgeline::cli {

/// The files of a `tune` or `pick` command. Those that it did not write are "".
struct TuneFiles {
  std::string study;
  std::string engine;
  std::string plan;
  std::string report;
};

/// What `tune` and `pick` print when they end.
void print_summary(const Standings& standings, const TuneFiles& files, const Output& output);
/// What `tune --dry-run` prints. `note` says how the routes relate to those that would be tried.
void print_routes(Search search, const std::vector<Route>& routes, std::string_view note,
                  const Output& output);
/// `inspect STUDY`: its conditions, its trials, its frontier and the summary of its last run.
void inspect_study(const std::filesystem::path& path, const Output& output);

/// A route's text, or "default".
std::string route_words(const std::string& route);
/// "over tolerance" for "over_tolerance".
std::string status_words(std::string_view status);
/// A measured trial's "0.185 ms, 2.64x, loss 0.0011".
std::string figures_text(const Standings& standings, const Trial& trial);
/// The route that came nearest to the constraints and what it breaks, in one sentence.
std::string nearest_miss_text(const Standings& standings);

}  // namespace ridgeline::cli
