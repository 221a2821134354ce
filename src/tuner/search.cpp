#include "tuner/search.h"

#include <algorithm>
#include <set>
#include <utility>

#include "knobs/route_text.h"
#include "tuner/auto_search.h"
#include "tuner/space.h"

namespace ridgeline {
namespace {

/// A listed route is meant to be measured as written, so it may have most of the time.
constexpr double listed_share = 0.8;

/// The axis's values that `base` does not give it already.
std::vector<std::string> other_values(const Route& base, const Axis& axis) {
  std::vector<std::string> values = axis.values;
  std::erase(values, value_on(base, axis).value_or(std::string(base.get(*axis.knob))));
  return values;
}

std::vector<Route> with_single_changes(const Expression& space, const Route& base) {
  std::vector<Route> routes{base};
  for (const Axis& axis : space) {
    for (const std::string& value : other_values(base, axis))
      routes.push_back(varied(space, base, axis, value));
  }
  return routes;
}

Step<> try_each(std::vector<Route> routes) {
  co_await propose_each(routes.size(), [&](size_t i) { return Attempt{routes[i], listed_share, true}; });
  co_return {};
}

Step<> mixed_search(const Expression& space, const Explorer& explorer) {
  const Route base = pinned_route(space);
  std::vector<const Axis*> axes{nullptr};
  std::vector<Route> routes{base};
  for (const Axis& axis : space) {
    for (const std::string& value : other_values(base, axis)) {
      axes.push_back(&axis);
      routes.push_back(varied(space, base, axis, value));
    }
  }
  const Trial* start = nullptr;
  std::set<const Axis*> gained;
  const auto judge = [&](size_t i, const Trial& trial) {
    if (i == 0) start = &trial;
    if (i > 0 && explorer.admitted(trial) &&
        (!explorer.admitted(*start) || explorer.compare(trial, *start).faster()))
      gained.insert(axes[i]);
  };
  if (!co_await propose_each(
          routes.size(), [&](size_t i) { return Attempt{routes[i], listed_share, true}; }, judge))
    co_return {};

  Expression gainful;
  for (const Axis& axis : space) {
    if (gained.contains(&axis) || axis.values.size() == 1) gainful.push_back(axis);
  }
  // There may be more combinations than can be listed, so they are counted through instead.
  co_await propose_each(std::min(combination_count(gainful), max_routes), [&](size_t digits) {
    Route route;
    for (const Axis& axis : gainful) {
      route = axis.set(route, axis.values[digits % axis.values.size()]);
      digits /= axis.values.size();
    }
    return Attempt{route, listed_share, true};
  });
  co_return {};
}

Step<> steps_of(Search search, const Expression& space, const Explorer& explorer, uint64_t seed,
                std::vector<std::string> earlier_winners) {
  if (search == Search::automatic) return auto_search(space, explorer, seed, std::move(earlier_winners));
  return search == Search::mixed ? mixed_search(space, explorer) : try_each(foreseen_routes(search, space));
}

}  // namespace

std::span<const std::string_view> names_of(Search) {
  static constexpr std::string_view names[] = {"auto", "fast", "full", "mixed"};
  return names;
}

Route best_route(const Expression& space, const Explorer& explorer) {
  return moved_into(space, parse_route(explorer.incumbent().route));
}

Searcher::Searcher(Search search, const Expression& space, const Explorer& explorer, uint64_t seed,
                   std::vector<std::string> earlier_winners)
    : steps_(steps_of(search, space, explorer, seed, std::move(earlier_winners))) {
  steps_.start(exchange_);
}

void Searcher::tell(const Trial* trial) {
  exchange_.proposal.reset();
  exchange_.answer = trial;
  exchange_.waiting.resume();
}

void Searcher::tell(Contrasts contrasts) {
  exchange_.contrasts = std::move(contrasts);
  tell(nullptr);
}

Step<bool> propose_each(size_t count, std::function<Attempt(size_t)> attempt_at,
                        std::function<void(size_t, const Trial&)> then) {
  for (size_t i = 0; i < count; ++i) {
    const Likely later = [&, next = i + 1]() mutable {
      return next < count ? std::optional(attempt_at(next++)) : std::nullopt;
    };
    const Trial* trial = co_await Propose(attempt_at(i), later);
    if (trial == nullptr) co_return false;
    if (then) then(i, *trial);
  }
  co_return true;
}

std::vector<Route> foreseen_routes(Search search, const Expression& space) {
  if (search == Search::fast || search == Search::mixed)
    return with_single_changes(space, pinned_route(space));
  if (search == Search::automatic && combination_count(space) > max_routes) {
    return with_single_changes(space, moved_into(space, {}));
  }
  return combinations(space);
}

}  // namespace ridgeline
