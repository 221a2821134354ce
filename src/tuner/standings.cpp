#include "tuner/standings.h"

#include <algorithm>
#include <cmath>

#include "knobs/route_text.h"

namespace ridgeline {

const Trial* Standings::find(int64_t id) const {
  const auto found = std::ranges::lower_bound(trials_, id, {}, &Trial::id);
  return found != trials_.end() && found->id == id ? &*found : nullptr;
}

const Trial* Standings::default_trial() const {
  const auto found = std::ranges::find_if(
      trials_, [](const Trial& trial) { return trial.route.empty() && trial.measured(); });
  return found == trials_.end() ? nullptr : &*found;
}

Route Standings::acting_route(const Trial& trial) const {
  const Route whole = parse_route(trial.route);
  const auto in_whole = [&](const Route::Setting& setting) {
    return std::ranges::count(whole.settings(), setting) > 0;
  };
  Route shortest = whole;
  for (const Trial& other : trials_) {
    if (other.same_as != trial.id) continue;
    const Route route = parse_route(other.route);
    if (route.settings().size() < shortest.settings().size() &&
        std::ranges::all_of(route.settings(), in_whole)) {
      shortest = route;
    }
  }
  return shortest;
}

const Finalist* Standings::finalist(const Trial& trial) const {
  const int64_t id = trial.same_as != 0 ? trial.same_as : trial.id;
  const auto found = std::ranges::find(run_.finalists, id, &Finalist::trial);
  return found == run_.finalists.end() ? nullptr : &*found;
}

double Standings::relative(const Trial& trial) const {
  const Finalist* again = finalist(trial);
  return again != nullptr ? again->relative : trial.relative;
}

double Standings::latency_ms(const Trial& trial) const {
  if (!run_.finalists.empty()) return relative(trial) * run_.finalists[0].latency_ms;
  const Trial* standard = default_trial();
  return standard != nullptr ? trial.relative * standard->latency_ms : trial.latency_ms;
}

double Standings::worst_loss(const Trial& trial) const {
  std::pair<double, double> worst(0, 0);
  for (size_t i = 0; i < trial.losses.size(); ++i) {
    const double share = trial.losses[i] / run_.gate.tolerances[i].limit;
    worst = std::max(worst, {std::isnan(share) ? 0 : share, trial.losses[i]});
  }
  return worst.second;
}

std::string_view Standings::status(const Trial& trial) const {
  if (!trial.measured()) return name_of(trial.outcome);
  const std::vector<Miss> broken = misses(trial);
  return broken.empty() ? "eligible" : name_of(broken[0].bound);
}

std::map<std::string_view, int64_t> Standings::excluded() const {
  std::map<std::string_view, int64_t> counts;
  for (const Trial& trial : trials_) {
    if (!eligible(trial)) ++counts[status(trial)];
  }
  return counts;
}

const Trial* Standings::nearest_miss() const {
  const Trial* nearest = nullptr;
  for (const Trial& trial : trials_) {
    if (!trial.measured() || eligible(trial)) continue;
    if (nearest == nullptr || nearer(misses(trial)[0], misses(*nearest)[0])) nearest = &trial;
  }
  return nearest;
}

}  // namespace ridgeline
