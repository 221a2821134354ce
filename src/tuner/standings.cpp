#include "tuner/standings.h"

#include <algorithm>
#include <cmath>

#include "knobs/route_text.h"
#include "tuner/space.h"

namespace ridgeline {
namespace {

std::optional<double> recorded_loss(const std::vector<double>& all, const Tolerance& tolerance) {
  const size_t place = tolerance.place();
  return place < all.size() && !std::isnan(all[place]) ? std::optional(all[place]) : std::nullopt;
}

}  // namespace

std::optional<double> held_out_loss(const Trial& trial, const Tolerance& tolerance) {
  if (tolerance.metric == Metric::custom) return trial.held_out_custom_loss;
  return recorded_loss(trial.held_out_losses, tolerance);
}

Standings::Standings(const Run& run, const std::deque<Trial>& trials, std::optional<Gate> gate)
    : run_(run), trials_(trials), gate_(std::move(gate)) {
  if (run.finalists.empty()) return;
  const Expression space = parse_expression(run.space);
  for (const Finalist& finalist : run.finalists) {
    const Trial* trial = find(finalist.trial);
    if (trial == nullptr || !trial->measured() || !run.gate.misses(*trial, 0).empty()) continue;
    if (!trial->route.empty() && !allows(space, parse_route(trial->route))) continue;
    if (fastest_finalist_ == 0 || finalist.relative < fastest_finalist_)
      fastest_finalist_ = finalist.relative;
  }
}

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
  if (again != nullptr) return again->relative;
  const bool overtakes = trial.relative < fastest_finalist_ && run_.gate.misses(trial, 0).empty();
  return overtakes ? fastest_finalist_ : trial.relative;
}

double Standings::latency_ms(const Trial& trial) const {
  if (!run_.finalists.empty()) return relative(trial) * run_.finalists[0].latency_ms;
  const Trial* standard = default_trial();
  return standard != nullptr ? trial.relative * standard->latency_ms : trial.latency_ms;
}

std::optional<double> Standings::loss(const Trial& trial, const Tolerance& tolerance) const {
  if (const auto recorded = recorded_loss(trial.all_losses, tolerance)) return recorded;
  for (size_t i = 0; i < run_.gate.tolerances.size(); ++i) {
    const Tolerance& own = run_.gate.tolerances[i];
    if (own.output == tolerance.output && own.metric == tolerance.metric) return trial.losses.at(i);
  }
  return std::nullopt;
}

const Tolerance* Standings::unrecorded() const {
  for (const Tolerance& tolerance : gate().tolerances) {
    const auto lacks = [&](const Trial& trial) { return trial.measured() && !loss(trial, tolerance); };
    if (std::ranges::any_of(trials_, lacks)) return &tolerance;
  }
  return nullptr;
}

std::vector<double> Standings::losses(const Trial& trial) const {
  if (!picked()) return trial.losses;
  std::vector<double> found;
  for (const Tolerance& tolerance : gate().tolerances) found.push_back(loss(trial, tolerance).value());
  return found;
}

double Standings::worst_loss(const Trial& trial) const {
  std::pair<double, double> worst(-INFINITY, 0);
  const std::vector<double> all = losses(trial);
  for (size_t i = 0; i < all.size(); ++i) {
    const double share = all[i] / gate().tolerances[i].limit;
    worst = std::max(worst, {std::isnan(share) ? 0 : share, all[i]});
  }
  return worst.second;
}

std::string_view Standings::status(const Trial& trial) const {
  if (!trial.measured()) return name_of(trial.outcome);
  const std::vector<Miss> broken = misses(trial);
  return broken.empty() ? "eligible" : name_of(broken[0].bound);
}

std::string Standings::shape_reason(const Trial& trial) const {
  if (!trial.measured() || trial.reason.empty()) return {};
  const auto infinite = [](const Miss& miss) { return std::isinf(miss.value); };
  return std::ranges::any_of(misses(trial), infinite) ? trial.reason : std::string();
}

double Standings::coverage(const Trial& trial) const {
  if (trial.coverage) return *trial.coverage;
  // A study that has no bounds has each trial's worst sample. It held one in four out of any fit.
  return coverage_of_worst(run_.sample_count() / (trial.held_out_losses.empty() ? 1 : 4));
}

const Trial* Standings::fastest_unproven() const {
  const Trial* fastest = nullptr;
  const Trial* winner = find(run_.winner);
  for (const Trial& trial : trials_) {
    if (trial.held_out_losses.empty() || eligible(trial)) continue;
    std::vector<double> seen;
    for (const Tolerance& tolerance : gate().tolerances)
      seen.push_back(held_out_loss(trial, tolerance).value_or(INFINITY));
    const Trial* rival = fastest != nullptr ? fastest : winner;
    if (gate().misses(seen, trial.memory_bytes, latency_ms(trial)).empty() &&
        (rival == nullptr || Comparison{relative(trial) / relative(*rival), trial.noise}.faster())) {
      fastest = &trial;
    }
  }
  return fastest;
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
