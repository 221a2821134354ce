#include "tuner/dispatcher.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/log.h"
#include "knobs/route_text.h"

namespace ridgeline {
namespace {

/// A route is blamed at its third crash. A hang costs far more time, so it counts twice.
constexpr int most_strikes = 3;

bool runs_again(const Trial& trial, int& strikes) {
  if (trial.same_as != 0 || (trial.outcome != Outcome::crashed && trial.outcome != Outcome::hung))
    return false;
  strikes += trial.outcome == Outcome::hung ? 2 : 1;
  if (strikes >= most_strikes) return false;
  log::warning(fmt::format("{}: {}. The trial of {} runs again", trial.worker, trial.reason,
                           trial.route.empty() ? "the default route" : trial.route));
  return true;
}

}  // namespace

bool Dispatcher::attempt_each(const NextAttempt& next) {
  for (bool in_time = true;;) {
    for (; !ended_.empty(); ended_.pop_front())
      settle(std::move(ended_.front().first), std::move(ended_.front().second));
    bool more = in_time;
    while (more && crew_.has_idle()) {
      std::optional<Order> order = take(next);
      if (!order) {
        more = false;
      } else if (const Trial* known = maker_.known(order->attempt)) {
        order->attempt.then(*known);
      } else if (const std::optional<double> seconds = maker_.allowance(order->attempt.share); !seconds) {
        more = in_time = false;
      } else if (!routes_.insert(route_text(order->attempt.route)).second) {
        waiting_.push_back(std::move(*order));
      } else {
        crew_.start([this, order = std::move(*order), seconds = *seconds](TrialRunner& runner) {
          Draft draft = maker_.make_trial(runner, order.attempt.route, seconds);
          ended_.emplace_back(order, std::move(draft));
        });
      }
    }
    if (!more && routes_.empty()) {
      waiting_.clear();
      return in_time;
    }
    maker_.check_time();
    crew_.wait();
  }
}

std::optional<Dispatcher::Order> Dispatcher::take(const NextAttempt& next) {
  const auto free = std::ranges::find_if(waiting_, [&](const Order& order) {
    return !plans_.contains(order.awaits) && !routes_.contains(route_text(order.attempt.route));
  });
  if (free == waiting_.end()) {
    std::optional<Attempt> attempt = next();
    return attempt ? std::optional(Order{std::move(*attempt)}) : std::nullopt;
  }
  Order order = std::move(*free);
  waiting_.erase(free);
  return order;
}

void Dispatcher::settle(Order order, Draft draft) {
  routes_.erase(draft.trial.route);
  if (draft.postponed) {
    order.awaits = draft.trial.fingerprint;
    return waiting_.push_back(std::move(order));
  }
  plans_.erase(draft.trial.fingerprint);
  if (runs_again(draft.trial, order.strikes)) return waiting_.push_front(std::move(order));
  order.attempt.then(maker_.record(std::move(draft)));
}

Draft Dispatcher::make_trial(const Route& route, double measuring_seconds) {
  Draft draft;
  for (int strikes = 0;;) {
    run([&](TrialRunner& runner) { draft = maker_.make_trial(runner, route, measuring_seconds); });
    plans_.erase(draft.trial.fingerprint);
    if (!runs_again(draft.trial, strikes)) return draft;
  }
}

}  // namespace ridgeline
