#include "tuner/region_search.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/log.h"
#include "tuner/space.h"

namespace ridgeline {
namespace {

// The shares of the remaining time for the survey, and for measuring tactics in a trial that follows it.
constexpr double survey_share = 0.4;
constexpr double region_share = 0.125;
/// A gain of this share of the time shows in a trial of its own. Smaller ones are tried together.
constexpr double gain_worth_a_trial = 0.015;
/// A change that slows its layers by these factors is dropped. A survey leaves new problems to the heuristic,
/// so one that is not an undoing may yet make up for more.
constexpr double lost_undoing = 1.03, lost_choice = 1.2;

struct Finding {
  const Change* change;
  Contrast contrast;
};

Route applied(const Expression& space, Route route, const Finding& finding) {
  const auto& [axis, value, dropped] = *finding.change;
  if (finding.contrast.globs.empty()) return varied(space, route, *axis, value);
  for (const std::string& glob : finding.contrast.globs) route = route.with(*axis->knob, value, glob);
  return moved_into(space, route);
}

}  // namespace

Step<> search_regions(const Expression& space, const Explorer& explorer, std::vector<Change*> changes) {
  const Route base = best_route(space, explorer);
  const auto route_of = [&](const Change* change) {
    return varied(space, base, *change->axis, change->value);
  };
  std::erase_if(changes, [&](const Change* change) { return route_of(change) == base; });
  if (changes.empty()) co_return {};
  std::vector<Route> routes;
  std::ranges::transform(changes, std::back_inserter(routes), route_of);
  const Contrasts contrasts = co_await Survey(std::move(routes), survey_share);

  std::vector<Finding> findings;
  for (size_t i = 0; i < contrasts.size(); ++i) {
    const std::optional<Contrast>& contrast = contrasts[i];
    if (!contrast) continue;
    Change& change = *changes[i];
    log::detail(fmt::format("-{}={} turns {:.1f}% of the time into {:.1f}%, and can save {:.1f}%",
                            change.axis->knob->name, change.value, 100 * contrast->stake,
                            100 * contrast->cost, 100 * contrast->gain));
    change.dropped = contrast->cost >= contrast->stake * (change.undoes() ? lost_undoing : lost_choice);
    if (contrast->gain > 0) findings.push_back({&change, *contrast});
  }
  std::ranges::stable_sort(findings, std::greater(), [](const Finding& one) { return one.contrast.gain; });

  const auto slight = std::ranges::find_if(
      findings, [](const Finding& finding) { return finding.contrast.gain < gain_worth_a_trial; });
  for (auto finding = findings.begin(); finding != slight; ++finding)
    co_await Propose(applied(space, best_route(space, explorer), *finding), region_share);
  if (slight == findings.end()) co_return {};
  // The last setting that matches a layer holds, so the largest gains come last.
  Route together = best_route(space, explorer);
  for (auto finding = findings.end(); finding != slight;) together = applied(space, together, *--finding);
  co_await Propose(together, region_share);
  co_return {};
}

}  // namespace ridgeline
