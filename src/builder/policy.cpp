#include "builder/policy.h"

#include <algorithm>

namespace ridgeline {
namespace {

// The share of the leader's time that another must save.
constexpr double least_margin = 0.02;
constexpr double greatest_margin = 0.25;

/// How many of each provider's candidates `measure` times.
constexpr size_t best_few = 8;
/// Of those that a database puts at this many times the first's time, it times only each provider's best.
constexpr double far_behind = 1.5;

}  // namespace

std::vector<const Ranked*> worth_timing(const std::vector<Ranked>& ranking, bool all,
                                        const std::function<bool(const Tactic&)>& allowed) {
  std::vector<const Ranked*> chosen;
  std::map<std::string, size_t> counts;
  for (const Ranked& one : ranking) {
    const Tactic& tactic = one.candidate.tactic;
    if (allowed && !allowed(tactic)) continue;
    const bool is_far = one.basis != Ranked::Basis::model && one.ms > far_behind * ranking[0].ms;
    if (all || ++counts[tactic.provider] <= (is_far ? 1 : best_few)) chosen.push_back(&one);
  }
  return chosen;
}

std::vector<Tactic> rank_tactics(const std::vector<Tactic>& candidates, const Measurements& measurements) {
  std::vector<std::pair<double, Tactic>> ranked;
  const Measurement* leader = nullptr;
  for (const Tactic& tactic : candidates) {
    const auto found = measurements.find(tactic.id());
    if (found == measurements.end()) {
      if (leader == nullptr) return {tactic};
      continue;
    }
    const Measurement& measured = found->second;
    if (!measured.fault.empty()) continue;
    if (leader == nullptr) leader = &measured;
    const double margin = std::clamp(std::max(leader->noise, measured.noise), least_margin, greatest_margin);
    const bool within_noise = leader != &measured && measured.ms >= leader->ms * (1 - margin);
    ranked.emplace_back(within_noise ? std::max(measured.ms, leader->ms) : measured.ms, tactic);
  }
  std::ranges::stable_sort(ranked, {}, &std::pair<double, Tactic>::first);
  std::vector<Tactic> tactics;
  for (auto& [ms, tactic] : ranked) tactics.push_back(std::move(tactic));
  return tactics;
}

}  // namespace ridgeline
