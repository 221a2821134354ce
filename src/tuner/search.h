#pragma once

#include <deque>
#include <optional>
#include <vector>

#include "knobs/expression.h"
#include "tuner/timing.h"
#include "tuner/trial.h"

namespace ridgeline {

enum class Search : uint8_t { automatic, fast, full, mixed };
std::span<const std::string_view> names_of(Search);

/// A call of the Explorer's `attempt` or `complete`, and what is to be done with its trial.
struct Attempt {
  Route route;
  double share = 0;
  bool complete = false;
  std::function<void(const Trial&)> then = [](const Trial&) {};
};
/// Nothing if there is none for now. Neither it nor a `then` may ask the Explorer for a trial.
using NextAttempt = std::function<std::optional<Attempt>()>;

/// What a search may ask of the tuner. The default route has been measured before it starts. Trials stay
/// where they are in memory.
class Explorer {
 public:
  virtual ~Explorer() = default;

  /// The latest trial of `route`, which is made now if there is none. Measuring tactics for it may take
  /// `share` of the time that is left. Null if there is no time for it.
  virtual const Trial* attempt(const Route& route, double share) = 0;
  /// As `attempt`, but it makes another trial if the latest left tactics unmeasured.
  virtual const Trial* complete(const Route& route, double share) = 0;

  /// How many trials can be made at once.
  virtual size_t workers() const { return 1; }
  /// Asks `next` whenever a worker is idle, until it has nothing and all trials have ended. They may end in
  /// any order. False if the time ran out.
  virtual bool attempt_each(const NextAttempt& next);
  bool attempt_all(const std::vector<Attempt>& attempts);
  /// As `attempt`. While that trial is made, other workers start on the routes that are `likely` to follow.
  const Trial* attempt_beside(const Route& route, double share, const std::vector<Route>& likely);

  /// The share of the budget that is not yet spent.
  virtual double budget_left() const = 0;

  /// The fastest admitted trial, as far as noise lets that be known. If none is admitted, the nearest.
  virtual const Trial& incumbent() const = 0;
  /// Whether it was measured, and meets the tolerances and the memory bound.
  virtual bool admitted(const Trial& trial) const = 0;
  /// A measured trial's loss over its tolerance, for the tolerance where that is highest.
  virtual double excess(const Trial& trial) const = 0;
  /// All so far that have a row in the study.
  virtual const std::deque<Trial>& trials() const = 0;
  /// Of two measured trials, through those that they were timed against.
  virtual Comparison compare(const Trial& trial, const Trial& other) const = 0;
};

void run_search(Search search, const Expression& space, Explorer& explorer, uint64_t seed);

/// The routes that are known before any trial: all those of `full` and `fast`, and the first part of `mixed`.
/// For `auto`, all that it chooses from, or if they are too many, the one-knob changes of its first route.
/// More than `max_routes` is a UserError.
std::vector<Route> foreseen_routes(Search search, const Expression& space);

}  // namespace ridgeline
