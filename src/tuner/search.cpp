#include "tuner/search.h"

#include <algorithm>
#include <set>
#include <utility>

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

void try_each(const std::vector<Route>& routes, Explorer& explorer) {
  std::vector<Attempt> attempts;
  for (const Route& route : routes) attempts.push_back({route, listed_share, true});
  explorer.attempt_all(attempts);
}

void mixed_search(const Expression& space, Explorer& explorer) {
  const Route base = pinned_route(space);
  const Trial* start = explorer.complete(base, listed_share);
  if (start == nullptr) return;

  std::set<const Axis*> gained;
  std::vector<Attempt> changes;
  for (const Axis& axis : space) {
    const auto judge = [&](const Trial& trial) {
      if (!explorer.admitted(trial)) return;
      if (!explorer.admitted(*start) || explorer.compare(trial, *start).faster()) gained.insert(&axis);
    };
    for (const std::string& value : other_values(base, axis))
      changes.push_back({varied(space, base, axis, value), listed_share, true, judge});
  }
  if (!explorer.attempt_all(changes)) return;
  Expression gainful;
  for (const Axis& axis : space) {
    if (gained.contains(&axis) || axis.values.size() == 1) gainful.push_back(axis);
  }

  // There may be more combinations than can be listed, so they are counted through instead.
  uint64_t number = 0;
  explorer.attempt_each([&]() -> std::optional<Attempt> {
    if (number == std::min(combination_count(gainful), max_routes)) return std::nullopt;
    Route route;
    uint64_t digits = number++;
    for (const Axis& axis : gainful) {
      route = axis.set(route, axis.values[digits % axis.values.size()]);
      digits /= axis.values.size();
    }
    return Attempt{route, listed_share, true};
  });
}

}  // namespace

std::span<const std::string_view> names_of(Search) {
  static constexpr std::string_view names[] = {"auto", "fast", "full", "mixed"};
  return names;
}

bool Explorer::attempt_each(const NextAttempt& next) {
  while (const std::optional<Attempt> wanted = next()) {
    const Trial* trial =
        wanted->complete ? complete(wanted->route, wanted->share) : attempt(wanted->route, wanted->share);
    if (trial == nullptr) return false;
    wanted->then(*trial);
  }
  return true;
}

bool Explorer::attempt_all(const std::vector<Attempt>& attempts) {
  auto next = attempts.begin();
  return attempt_each([&] { return next != attempts.end() ? std::optional(*next++) : std::nullopt; });
}

const Trial* Explorer::attempt_beside(const Route& route, double share, const std::vector<Route>& likely) {
  if (workers() == 1) return attempt(route, share);
  const Trial* result = nullptr;
  bool started = false;
  auto next = likely.begin();
  attempt_each([&]() -> std::optional<Attempt> {
    if (!std::exchange(started, true))
      return Attempt{route, share, false, [&](const Trial& trial) { result = &trial; }};
    if (result != nullptr || next == likely.end()) return std::nullopt;
    return Attempt{*next++, share};
  });
  return result;
}

void run_search(Search search, const Expression& space, Explorer& explorer, uint64_t seed) {
  switch (search) {
    case Search::automatic: return auto_search(space, explorer, seed);
    case Search::mixed: return mixed_search(space, explorer);
    case Search::fast:
    case Search::full: return try_each(foreseen_routes(search, space), explorer);
  }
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
