#pragma once

#include <list>
#include <map>
#include <set>

#include "tuner/crew.h"
#include "tuner/search.h"

namespace ridgeline {

/// A trial that is not yet in the study.
struct Draft {
  Trial trial;
  std::string plan;
  /// Another worker is measuring its plan, so it has no results of its own.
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
  /// Sets the route against the incumbent.
  virtual std::optional<Contrast> make_contrast(TrialRunner& runner, const Route& route) = 0;
  /// Whether an earlier trial settles what becomes of that plan. `record` then makes a repeat of it.
  virtual bool is_settled(const std::string& fingerprint) const = 0;
  virtual const Trial& record(Draft draft) = 0;
  /// Called while no worker may be ticking. It throws to end the search.
  virtual void check_time() const = 0;
};

/// Makes the trials that a search proposes, on one runner or several. Runners that would be idle work ahead,
/// on what is likely to be proposed next. Such a trial is recorded only when it is.
class Dispatcher {
 public:
  Dispatcher(TrialMaker& maker, std::span<TrialRunner* const> runners) : maker_(maker), crew_(runners) {}

  /// The trial that answers it, or null if there is no time for one.
  const Trial* answer(const Proposal& proposal);
  /// Shares the routes out among the runners, and starts on none once `has_time` is false.
  Contrasts survey(const std::vector<Route>& routes, const std::function<bool()>& has_time);
  /// One trial, with no time for measuring tactics, and whatever the budget. It is not recorded.
  Draft make_untuned(const Route& route);
  /// Lets the trials in hand end, so that they disturb no later timing.
  void rest();
  /// Records those that were made ahead and never proposed.
  void record_spare();
  /// Does the job on one runner.
  void run(const Crew::Job& job) {
    crew_.run(job, [&] { maker_.check_time(); });
  }

  /// For the maker, before it measures a plan. False if another trial that is not yet recorded does.
  bool claim(const std::string& fingerprint, const std::string& route) {
    return claims_.try_emplace(fingerprint, route).first->second == route;
  }

 private:
  void start(const Route& route, double measuring_seconds, std::vector<Route> next = {});
  /// The first few of `likely` that are new, for a lone runner to compile ahead. Several try them instead.
  std::vector<Route> foresee(Likely likely, const Route& present) const;
  /// Starts the next likely attempt that is new. False if there is none.
  bool start_likely(const Likely& likely);
  /// The finished trial of `route`, unless it must wait, or be made again.
  std::optional<Draft> take(const std::string& route);

  TrialMaker& maker_;
  /// By route.
  std::set<std::string> in_hand_;
  std::map<std::string, Draft> ended_;
  std::map<std::string, int> strikes_;
  /// The route that measures each plan, by its fingerprint.
  std::map<std::string, std::string> claims_;
  /// Those of the survey in hand, and how many of them are being made.
  Contrasts contrasts_;
  size_t contrasting_ = 0;
  Crew crew_;
};

}  // namespace ridgeline
