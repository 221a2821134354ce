#include "tuner/dispatcher.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/log.h"
#include "knobs/builder_knobs.h"
#include "knobs/route_text.h"

namespace ridgeline {
namespace {

/// A route is blamed at its third crash. A hang costs far more time, so it counts twice.
constexpr int most_strikes = 3;
constexpr size_t most_foreseen = 6;

/// One of several workers, which has a name, may have been lost with its machine rather than by the route.
bool runs_again(const Trial& trial, int& strikes) {
  if (trial.worker.empty() || (trial.outcome != Outcome::crashed && trial.outcome != Outcome::hung))
    return false;
  strikes += trial.outcome == Outcome::hung ? 2 : 1;
  if (strikes >= most_strikes) return false;
  log::warning(fmt::format("{}: {}. The trial of {} runs again", trial.worker, trial.reason,
                           trial.route.empty() ? "the default route" : trial.route));
  return true;
}

}  // namespace

void Dispatcher::start(const Route& route, double measuring_seconds, std::vector<Route> next) {
  in_hand_.insert(route_text(route));
  crew_.start([this, route, measuring_seconds, next = std::move(next)](TrialRunner& runner) {
    const std::string text = route_text(route);
    runner.expect(next);
    try {
      ended_[text] = maker_.make_trial(runner, route, measuring_seconds);
    } catch (...) {
      in_hand_.erase(text);
      throw;
    }
    in_hand_.erase(text);
  });
}

// NOLINTNEXTLINE(performance-unnecessary-value-param): a call uses an attempt up, so it takes a copy
std::vector<Route> Dispatcher::foresee(Likely likely, const Route& present) const {
  std::vector<Route> routes;
  while (likely && crew_.size() == 1 && routes.size() < most_foreseen) {
    const std::optional<Attempt> attempt = likely();
    if (!attempt) break;
    if (attempt->route == present || maker_.known(*attempt) != nullptr) continue;
    routes.push_back(attempt->share > 0 ? attempt->route : attempt->route.with(knobs::select, "heuristic"));
  }
  return routes;
}

bool Dispatcher::start_likely(const Likely& likely) {
  while (const std::optional<Attempt> attempt = likely()) {
    const std::string text = route_text(attempt->route);
    if (in_hand_.contains(text) || ended_.contains(text) || maker_.known(*attempt) != nullptr) continue;
    const std::optional<double> seconds = maker_.allowance(attempt->share);
    if (seconds) start(attempt->route, *seconds);
    return seconds.has_value();
  }
  return false;
}

std::optional<Draft> Dispatcher::take(const std::string& route) {
  const auto found = ended_.find(route);
  if (found == ended_.end()) return std::nullopt;
  const std::string fingerprint = found->second.trial.fingerprint;
  const auto claim = claims_.find(fingerprint);
  const std::string measurer = claim != claims_.end() ? claim->second : route;
  const bool borrows = found->second.postponed && !maker_.is_settled(fingerprint);
  if (borrows && in_hand_.contains(measurer)) return std::nullopt;
  Draft draft = std::move(ended_.extract(found).mapped());
  if (borrows || measurer == route) claims_.erase(fingerprint);
  if (!borrows)
    return runs_again(draft.trial, strikes_[route]) ? std::nullopt : std::optional(std::move(draft));

  const auto other = ended_.find(measurer);
  if (other == ended_.end() || !other->second.trial.measured()) return std::nullopt;
  const int64_t unmeasured = draft.trial.unmeasured;
  draft = {other->second.trial, std::move(draft.plan)};
  draft.trial.route = route;
  draft.trial.unmeasured = unmeasured;
  return draft;
}

const Trial* Dispatcher::answer(const Proposal& proposal) {
  const Attempt& attempt = proposal.attempt;
  if (const Trial* known = maker_.known(attempt)) return known;
  const std::string route = route_text(attempt.route);
  const Likely likely = proposal.likely;
  for (bool foresees = likely != nullptr;;) {
    if (std::optional<Draft> draft = take(route)) return &maker_.record(*std::move(draft));
    if (!in_hand_.contains(route) && !ended_.contains(route)) {
      const std::optional<double> seconds = maker_.allowance(attempt.share);
      if (!seconds) return nullptr;
      if (crew_.has_idle()) start(attempt.route, *seconds, foresee(proposal.likely, attempt.route));
    }
    while (foresees && crew_.has_idle()) foresees = start_likely(likely);
    maker_.check_time();
    crew_.wait();
  }
}

Contrasts Dispatcher::survey(const std::vector<Route>& routes, const std::function<bool()>& has_time) {
  contrasts_.assign(routes.size(), std::nullopt);
  std::vector<Attempt> untimed;
  for (const Route& route : routes) untimed.push_back({route});
  for (size_t next = 0;; crew_.wait()) {
    maker_.check_time();
    if (!has_time()) next = routes.size();
    for (; next < routes.size() && crew_.has_idle(); ++next) {
      ++contrasting_;
      const Likely later = listed({untimed.begin() + static_cast<ptrdiff_t>(next), untimed.end()});
      crew_.start([this, next, later, route = routes[next]](TrialRunner& runner) {
        runner.expect(foresee(later, route));
        contrasts_[next] = maker_.make_contrast(runner, route);
        --contrasting_;
      });
    }
    if (next == routes.size() && contrasting_ == 0) return std::move(contrasts_);
  }
}

Draft Dispatcher::make_untuned(const Route& route) {
  const std::string text = route_text(route);
  for (;;) {
    if (std::optional<Draft> draft = take(text)) return *std::move(draft);
    if (!in_hand_.contains(text) && !ended_.contains(text) && crew_.has_idle()) start(route, 0);
    maker_.check_time();
    crew_.wait();
  }
}

void Dispatcher::rest() {
  while (!in_hand_.empty()) {
    maker_.check_time();
    crew_.wait();
  }
}

void Dispatcher::record_spare() {
  std::vector<std::string> routes;
  for (const auto& [route, draft] : ended_) routes.push_back(route);
  for (const std::string& route : routes) {
    if (std::optional<Draft> draft = take(route)) maker_.record(*std::move(draft));
  }
}

}  // namespace ridgeline
