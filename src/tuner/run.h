#pragma once

#include <map>
#include <string>
#include <vector>

#include "tuner/gate.h"
#include "tuner/search.h"

namespace ridgeline {

/// Why a run ended. One that is under way, failed or was killed is `unfinished`.
enum class Ending : uint8_t { unfinished, searched, budget, interrupted, worker_lost };
std::span<const std::string_view> names_of(Ending);

/// A trial as it was measured again at the end, in turn with the default route.
struct Finalist {
  int64_t trial = 0;
  /// The median of its own rounds.
  double latency_ms = 0;
  /// Its time over the default route's, and the share by which that may be off.
  double relative = 1;
  double noise = 0;

  bool operator==(const Finalist&) const = default;
};

/// One `tune` command. A study has one for its start and one for each time that it was resumed.
struct Run {
  int64_t id = 0;

  /// The model's hash, and where it lay.
  std::string model;
  std::string model_path;
  /// "cpu" or "cuda".
  std::string device_kind;
  /// All else that timings and losses depend on, in words and by name: the device, libraries, shapes, samples
  /// and metrics. Trials are compared only between runs whose conditions are equal.
  std::map<std::string, std::string> conditions;

  Search search = Search::automatic;
  /// The routes that may be tried, as `expression_text` writes them.
  std::string space;
  Gate gate;
  double budget_seconds = 0;
  /// Of the search's random choices. The study does not hold it.
  uint64_t seed = 0;
  /// Routes that won for like models, which `auto` tries first. Nor does the study hold these.
  std::vector<std::string> earlier_winners;

  Ending ending = Ending::unfinished;
  double seconds = 0;
  /// The default route first. Empty if the run was cut short before the finals.
  std::vector<Finalist> finalists;
  /// Trial ids. `precision_baseline` is the default route at the winner's precision.
  int64_t winner = 0;
  int64_t precision_baseline = 0;

  /// From the conditions.
  int64_t sample_count() const;
  bool has_random_samples() const;

  bool operator==(const Run&) const = default;
};

/// Checks that `next` may continue a study whose last run is `last`. Another model or kind of device is a
/// UserError that names `origin`. Returns in words each other way in which they differ.
std::vector<std::string> check_resumable(const Run& last, const Run& next, std::string_view origin);

}  // namespace ridgeline
