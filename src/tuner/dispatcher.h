#pragma once

#include <list>
#include <set>

#include "tuner/crew.h"
#include "tuner/search.h"

namespace ridgeline {

/// A trial that is not yet in the study.
struct Draft {
  Trial trial;
  std::string plan;
  /// Another worker is measuring its plan, so it has only a fingerprint.
  bool postponed = false;
};

/// What a Dispatcher needs of the tuner.
class TrialMaker {
 public:
  virtual ~TrialMaker() = default;

  /// The trial that answers the attempt already, or null.
  virtual const Trial* known(const Attempt& attempt) const = 0;
  /// How long a trial that starts now may measure tactics. Nothing if there is no time for it.
  virtual std::optional<double> allowance(double share) = 0;
  virtual Draft make_trial(TrialRunner& runner, const Route& route, double measuring_seconds) = 0;
  virtual const Trial& record(Draft draft) = 0;
  /// Called while no worker may be ticking. It throws to end the search.
  virtual void check_time() const = 0;
};

/// Spreads trials over several runners. Each is recorded once, as it ends. One that loses its worker is made
/// again, and is recorded as crashed or hung only if that keeps happening.
class Dispatcher {
 public:
  Dispatcher(TrialMaker& maker, std::span<TrialRunner* const> runners) : maker_(maker), crew_(runners) {}

  /// As the Explorer's.
  bool attempt_each(const NextAttempt& next);
  /// One trial, whatever the time.
  Draft make_trial(const Route& route, double measuring_seconds);
  /// Does the job on one runner, while the others rest.
  void run(const Crew::Job& job) {
    crew_.run(job, [&] { maker_.check_time(); });
  }
  /// For the maker, before it measures a plan. False if another worker is measuring it.
  bool claim(const std::string& fingerprint) { return plans_.insert(fingerprint).second; }

 private:
  struct Order {
    Attempt attempt;
    int strikes = 0;
    /// The fingerprint of the plan that it waits for.
    std::string awaits;
  };

  /// The first that waits for nothing, or else the search's next.
  std::optional<Order> take(const NextAttempt& next);
  void settle(Order order, Draft draft);

  TrialMaker& maker_;
  /// Those that workers have in hand.
  std::set<std::string> routes_, plans_;
  std::list<Order> waiting_;
  std::deque<std::pair<Order, Draft>> ended_;
  Crew crew_;
};

}  // namespace ridgeline
