#include "report/knob_effects.h"

#include <algorithm>
#include <set>

#include "knobs/route_text.h"

namespace ridgeline {
namespace {

/// A knob's name and a glob.
using Target = std::pair<std::string_view, std::string>;

std::string rest_of(const Route& route, const Route::Setting& left_out) {
  Route rest;
  for (const Route::Setting& setting : route.settings()) {
    if (setting != left_out) rest = rest.with(*setting.knob, setting.value, setting.glob);
  }
  return route_text(rest);
}

void find_median(KnobEffect& effect, const Ledger& ledger) {
  const Standings standings = ledger.standings();
  std::vector<std::pair<Comparison, size_t>> changes;
  for (size_t i = 0; i < effect.pairs.size(); ++i) {
    const Trial& before = ledger.original(*standings.find(effect.pairs[i].first));
    const Trial& after = ledger.original(*standings.find(effect.pairs[i].second));
    if (&before != &after) changes.emplace_back(ledger.compare(after, before), i);
  }
  if (changes.empty()) return;
  std::ranges::sort(changes, {}, [](const auto& change) { return change.first.ratio; });
  std::tie(effect.time, effect.median) = changes[changes.size() / 2];
}

}  // namespace

std::vector<KnobEffect> knob_effects(const Run& run, const std::deque<Trial>& trials) {
  std::map<std::string, int64_t> by_route;
  // For each target and each route without it, the values that were tried there, in order.
  std::map<std::pair<Target, std::string>, std::vector<std::pair<std::string, int64_t>>> families;
  for (const Trial& trial : trials) {
    if (!trial.measured()) continue;
    const Route route = parse_route(trial.route);
    if (!by_route.try_emplace(route_text(route), trial.id).second) continue;
    for (const Route::Setting& setting : route.settings()) {
      families[{{setting.knob->name, setting.glob}, rest_of(route, setting)}].emplace_back(setting.value,
                                                                                           trial.id);
    }
  }

  std::map<std::tuple<Target, std::string, std::string>, std::vector<std::pair<int64_t, int64_t>>> changes;
  const auto unset = [](const Target& target) {
    return std::string(target.second.empty() ? find_knob(target.first)->default_value : "");
  };
  std::set<std::pair<Target, std::string>> paired;
  for (auto& [key, members] : families) {
    const auto& [target, rest] = key;
    if (const auto plain = by_route.find(rest); plain != by_route.end())
      members.emplace(members.begin(), unset(target), plain->second);
    for (const auto& [value, id] : std::span(members).subspan(1)) {
      changes[{target, members[0].first, value}].emplace_back(members[0].second, id);
      paired.insert({{target, value}, {target, members[0].first}});
    }
  }
  for (const auto& [key, members] : families) {
    const auto& [target, value] = std::tie(key.first, members[0].first);
    if (!paired.contains({target, value})) changes.try_emplace({target, unset(target), value});
  }

  // Two trials compare best as they were timed in the search, which the finals have no part in.
  Run search = run;
  search.finalists.clear();
  const Ledger ledger(search, trials);
  std::vector<KnobEffect> effects;
  for (const auto& [change, pairs] : changes) {
    const auto& [target, from, to] = change;
    find_median(effects.emplace_back(find_knob(target.first), target.second, from, to, pairs), ledger);
  }
  return effects;
}

}  // namespace ridgeline
