#include "builder/policy.h"

#include <algorithm>

namespace ridgeline {
namespace {

// The share of the leader's time that another must save.
constexpr double least_margin = 0.02;
constexpr double greatest_margin = 0.25;

}  // namespace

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
