#pragma once

#include <deque>
#include <map>
#include <optional>
#include <string>

#include "tuner/run.h"

namespace ridgeline {

/// The worst loss that was seen, if the trial's own is a bound for new inputs.
std::optional<double> held_out_loss(const Trial& trial, const Tolerance& tolerance);

/// A run's verdict on the trials that can be compared with its own. It refers to both.
class Standings {
 public:
  /// `trials` are in the order of their ids.
  /// With a `gate`, that decides who is eligible instead of the run's own. It changes no latency.
  Standings(const Run& run, const std::deque<Trial>& trials, std::optional<Gate> gate = std::nullopt);

  const Run& run() const { return run_; }
  const Gate& gate() const { return gate_ ? *gate_ : run_.gate; }
  /// Whether it was given a gate.
  bool picked() const { return gate_.has_value(); }
  /// Whether a run that has no winner found that no trial is eligible.
  bool decided() const { return picked() || run_.ending != Ending::unfinished; }
  const std::deque<Trial>& trials() const { return trials_; }
  /// Null if there is none.
  const Trial* find(int64_t id) const;
  const Trial* default_trial() const;

  /// The trial's route, less the settings without which a later trial had the same plan.
  Route acting_route(const Trial& trial) const;

  /// Null if neither the trial nor one with its plan was in the finals.
  const Finalist* finalist(const Trial& trial) const;
  /// A measured trial's time over the default route's, from the finals if it was in them. One that could
  /// have been, but was timed slower than those that were, is never put ahead of them.
  double relative(const Trial& trial) const;
  /// That share of the default route's latest latency, so that all trials are on one scale.
  double latency_ms(const Trial& trial) const;

  /// A tolerance of the gate for which some measured trial has no loss. The calls below need this to be null.
  const Tolerance* unrecorded() const;
  /// A measured trial's, one for each of the gate's tolerances.
  std::vector<double> losses(const Trial& trial) const;
  /// Of a measured trial's losses, the one that is highest beside its tolerance.
  double worst_loss(const Trial& trial) const;
  std::vector<Miss> misses(const Trial& trial) const {
    return gate().misses(losses(trial), trial.memory_bytes, latency_ms(trial));
  }
  bool eligible(const Trial& trial) const { return trial.measured() && misses(trial).empty(); }
  /// "eligible", the bound that it breaks worst, or how it failed.
  std::string_view status(const Trial& trial) const;
  /// How a difference of shapes keeps a measured trial from being eligible. Empty if none does.
  std::string shape_reason(const Trial& trial) const;
  /// The share of new inputs that a measured trial's losses hold for.
  double coverage(const Trial& trial) const;
  /// The fastest trial that would beat the winner if its worst sample, and not its bound, were its loss. Null
  /// if there is none.
  const Trial* fastest_unproven() const;
  /// How many trials have each status but "eligible".
  std::map<std::string_view, int64_t> excluded() const;
  /// Of the measured trials that are not eligible. Null if there are none.
  const Trial* nearest_miss() const;

 private:
  std::optional<double> loss(const Trial& trial, const Tolerance& tolerance) const;

  const Run& run_;
  const std::deque<Trial>& trials_;
  std::optional<Gate> gate_;
  /// The least `relative` of the finalists that could win, or 0.
  double fastest_finalist_ = 0;
};

}  // namespace ridgeline
