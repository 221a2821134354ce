#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

#include "knobs/route.h"
#include "measure/bound.h"
#include "measure/contrast.h"

namespace ridgeline {

/// How a trial ended. `refused` is a route that does not apply, such as a tactic that does not fit its layer.
enum class Outcome : uint8_t { measured, refused, failed, crashed, hung, out_of_memory };
std::span<const std::string_view> names_of(Outcome);

/// What became of one route. It holds facts only: whether it is eligible depends on a Gate.
struct Trial {
  /// From 1, in the order of the study. 0 stands for no trial wherever an id is held.
  int64_t id = 0;
  /// The run that made it.
  int64_t run = 0;
  /// As `route_text` writes it.
  std::string route;
  Outcome outcome = Outcome::measured;
  /// Why it failed or, if it was measured, how a difference of shapes broke a tolerance of its run.
  std::string reason;
  /// How long the trial took.
  double seconds = 0;

  std::string fingerprint;
  /// An earlier trial with the same plan, whose results this one repeats.
  int64_t same_as = 0;
  /// How many problems took the heuristic's tactic because the time for measuring them ran out.
  int64_t unmeasured = 0;

  /// One for each of the run's tolerances.
  std::vector<double> losses;
  /// For each output in turn, its loss under each Metric. An older study may lack them all, or have NaN for a
  /// metric that came later.
  std::vector<double> all_losses;
  /// If the route changes numerics, the two lists above are bounds for new inputs. These are then the worst
  /// losses that were seen, on samples that the engine was not fitted to.
  std::vector<double> held_out_losses;
  std::optional<double> held_out_custom_loss;
  /// The share of new inputs that its losses hold for. An older study lacks it.
  std::optional<double> coverage;
  int64_t memory_bytes = 0;
  /// The median while it was timed. The machine's speed drifts, so trials are compared by `relative`.
  double latency_ms = 0;
  /// The trial that it was timed against, and the share by which their ratio may be off.
  int64_t rival = 0;
  double noise = 0;
  /// Its time over the default route's.
  double relative = 1;
  /// Which worker made it, if the run had several.
  std::string worker;

  bool measured() const { return outcome == Outcome::measured; }
  bool operator==(const Trial&) const = default;
};

/// A route could not be tried. The runner stays usable.
class TrialFailure : public std::runtime_error {
 public:
  TrialFailure(Outcome outcome, const std::string& reason) : std::runtime_error(reason), outcome_(outcome) {}
  Outcome outcome() const { return outcome_; }

 private:
  Outcome outcome_;
};

/// No route can be tried any more, as when the device no longer opens.
class RunnerLost : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// Builds, checks and times routes. A plan is text that only the runner reads. Any call may throw
/// TrialFailure or RunnerLost.
class TrialRunner {
 public:
  /// Called several times a second during a call, with what is being done. If it throws, the call is
  /// abandoned and the exception comes out of it.
  using Tick = std::function<void(std::string_view activity)>;

  struct Planned {
    std::string plan;
    /// Equal for plans that execute alike.
    std::string fingerprint;
    int64_t unmeasured = 0;
  };
  struct Checked {
    std::vector<double> losses;
    int64_t memory_bytes = 0;
    /// Rough: good for deciding how many rounds there is time for.
    double latency_ms = 0;
    std::vector<double> all_losses;
    std::vector<double> held_out_losses;
    std::optional<double> held_out_custom_loss;
    Risk risk = Risk::none;
    double coverage = 1;
    /// False if an output and its reference differed by a NaN or an infinity.
    bool finite = true;
    /// For each output, its LossMeter::shape_difference.
    std::vector<std::string> shape_differences;
  };
  /// For each plan, the milliseconds that one run took in each round.
  using Rounds = std::vector<std::vector<double>>;

  virtual ~TrialRunner() = default;

  /// Tells it from the other runners of its run, as "cuda:1" does. A lone one has none.
  virtual std::string name() const { return {}; }
  virtual bool is_ready() const { return true; }
  /// Waits until it can take a route, so that a slow or failed start is held against none. It throws no
  /// TrialFailure.
  virtual void get_ready(const Tick& /*tick*/) {}

  /// Names the routes that are likely to follow the next `plan` or `contrast`, so that it may compile ahead.
  virtual void expect(const std::vector<Route>& /*routes*/) {}
  /// It starts no measurement of tactics after `seconds`.
  virtual Planned plan(const Route& route, double seconds, const Tick& tick) = 0;
  /// That of the plan that `route` has with the tactics measured so far.
  virtual std::string fingerprint(const Route& route, const Tick& tick) {
    return plan(route, 0, tick).fingerprint;
  }
  /// Sets the route's layers against those of `plan`. It measures no tactic and checks no sample. Nothing if
  /// it cannot tell the two apart by their layers.
  virtual std::optional<Contrast> contrast(const std::string& /*plan*/, const Route& /*route*/,
                                           const Tick& /*tick*/) {
    return std::nullopt;
  }
  /// Runs every sample.
  virtual Checked check(const std::string& plan, const Tick& tick) = 0;
  /// In each round, every plan has one short turn.
  virtual Rounds time(const std::vector<std::string>& plans, int rounds, const Tick& tick) = 0;
};

}  // namespace ridgeline
