#include "heuristic/fit.h"

#include <algorithm>
#include <cmath>
#include <set>

namespace ridgeline {
namespace {

constexpr int rounds = 120, level_rounds = 30;
constexpr double rate = 0.15, level_rate = 0.3;
/// A group with fewer problems than this is left to the analytic model.
constexpr size_t fewest_problems = 4;
/// Another device's corrections are preferred if they rest on this many times more problems.
constexpr size_t outweighing = 4;
/// How much slower than the best a tactic is matters only up to this factor. One that failed counts as that.
constexpr double slowest = 4;

/// One tactic on one problem. Times are natural logarithms.
struct Timing {
  std::vector<float> point;
  double measured, predicted;
  double residual = 0, weight = 0;
};

struct Case {
  Traits traits;
  std::vector<Ranked> ranking;
  /// Beside the provider of each.
  std::vector<std::pair<std::string, Timing>> timings;
  /// What its tactics' residuals share.
  double level = 0;

  void weigh() {
    double best = INFINITY, favourite = INFINITY, weights = 0;
    for (const auto& [provider, timing] : timings) {
      best = std::min(best, timing.measured);
      favourite = std::min(favourite, timing.predicted);
    }
    level = 0;
    for (auto& [provider, timing] : timings) {
      timing.weight = std::exp(-3 * std::min(timing.measured - best, timing.predicted - favourite));
      level += timing.weight * (timing.measured - timing.predicted);
      weights += timing.weight;
    }
    level /= weights;
    for (auto& [provider, timing] : timings) timing.residual = timing.measured - timing.predicted - level;
  }
};

Corrections settings_of(const std::vector<const Profile*>& profiles) {
  std::map<std::string, std::set<std::string>> names;
  for (const Profile* profile : profiles) {
    for (const Offer& offer : profile->offers) {
      for (const Candidate& candidate : offer.candidates) {
        std::set<std::string>& own = names[candidate.tactic.provider];
        for (const auto& [name, value] : candidate.tactic.settings) own.insert(name);
      }
    }
  }
  Corrections corrections;
  for (const auto& [provider, own] : names)
    corrections.providers[provider].settings = {own.begin(), own.end()};
  return corrections;
}

Case case_of(const Profile& profile, const DeviceInfo& device, const Corrections& corrections) {
  Case made{{profile.problem, device}};
  made.ranking = rank_by_model(profile.offers, made.traits);
  for (const Ranked& one : made.ranking) {
    const auto measured = profile.ms.find(one.candidate.tactic.id());
    if (measured == profile.ms.end()) continue;
    const std::string& provider = one.candidate.tactic.provider;
    Timing timing{
        {}, std::log(std::min(measured->second, slowest * profile.best_ms())), std::log(one.model_ms)};
    describe(timing.point, made.traits, made.ranking, one, corrections.providers.at(provider).settings);
    made.timings.emplace_back(provider, std::move(timing));
  }
  return made;
}

Forest fit_level(std::vector<Case>& cases) {
  std::vector<std::vector<float>> points;
  std::vector<double> residuals;
  for (Case& one : cases) {
    one.weigh();
    points.push_back(one.traits.features);
    residuals.push_back(one.level);
  }
  const TreeGrower grower(points);
  Forest forest;
  for (int round = 0; round < level_rounds; ++round) {
    forest.push_back(grower.grow(residuals, std::vector<double>(points.size(), 2), level_rate, round));
    for (size_t i = 0; i < points.size(); ++i) residuals[i] -= value_of({forest.back()}, points[i]);
  }
  return forest;
}

Corrections fit_group(const std::vector<const Profile*>& profiles, const DeviceInfo& device) {
  Corrections corrections = settings_of(profiles);
  std::vector<Case> cases;
  for (const Profile* profile : profiles) cases.push_back(case_of(*profile, device, corrections));
  std::map<std::string, std::vector<Timing*>> by_provider;
  for (Case& one : cases) {
    for (auto& [provider, timing] : one.timings) by_provider[provider].push_back(&timing);
  }
  std::map<std::string, TreeGrower> growers;
  for (const auto& [provider, timings] : by_provider) {
    std::vector<std::vector<float>> points;
    for (const Timing* timing : timings) points.push_back(timing->point);
    growers.emplace(provider, points);
  }
  for (int round = 0; round < rounds; ++round) {
    for (Case& one : cases) one.weigh();
    for (const auto& [provider, timings] : by_provider) {
      std::vector<double> residuals, weights;
      for (const Timing* timing : timings) {
        residuals.push_back(timing->residual);
        weights.push_back(timing->weight);
      }
      const Forest latest{growers.at(provider).grow(residuals, weights, rate, round)};
      for (Timing* timing : timings) timing->predicted += value_of(latest, timing->point);
      corrections.providers[provider].forest.push_back(latest[0]);
    }
  }
  corrections.level = fit_level(cases);
  return corrections;
}

std::map<std::string_view, std::vector<const Profile*>> by_group(const ProfileDatabase& database) {
  std::map<std::string_view, std::vector<const Profile*>> groups;
  for (const Profile& profile : database.profiles) {
    if (std::isfinite(profile.best_ms()))
      groups[Traits(profile.problem, database.device).group].push_back(&profile);
  }
  return groups;
}

}  // namespace

void fit_corrections(ProfileDatabase& database) {
  database.corrections.clear();
  for (const auto& [group, profiles] : by_group(database)) {
    if (profiles.size() >= fewest_problems)
      database.corrections.emplace(group, fit_group(profiles, database.device));
  }
}

int borrow_corrections(ProfileDatabase& database, const ProfileDatabase& like) {
  auto own = by_group(database), theirs = by_group(like);
  int count = 0;
  for (const auto& [group, corrections] : like.corrections) {
    if (database.corrections.contains(group) && outweighing * own[group].size() > theirs[group].size())
      continue;
    database.corrections[group] = corrections;
    ++count;
  }
  return count;
}

}  // namespace ridgeline
