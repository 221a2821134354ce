#include "builder/assignment.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <map>

// This is a knapsack with a choice for each item. Dynamic programming solves it: after each layer, only the
// assignments so far that no other beats in both error and time can lead to the best one.

namespace ridgeline {
namespace {

/// Assignments whose squared errors differ by less than this share of the largest count as equal in error.
/// That bounds the work for any number of layers.
constexpr double resolution = 1.0 / 8192;

using Choices = std::vector<const LayerCost*>;

struct Partial {
  double spent = 0, saved_ms = 0;
  /// What it takes of the last layer, or null, and its index among those before that layer.
  const LayerCost* choice = nullptr;
  size_t before = 0;
};

/// By rising error and time saved. The first spares every layer, or loses nothing.
std::vector<Partial> extended(const std::vector<Partial>& front, const Choices& choices, double most) {
  std::vector<Partial> all;
  for (size_t i = 0; i < front.size(); ++i) {
    all.push_back({front[i].spent, front[i].saved_ms, nullptr, i});
    for (const LayerCost* choice : choices) {
      const double spent = front[i].spent + choice->error * choice->error;
      if (std::isfinite(spent) && spent <= most)
        all.push_back({spent, front[i].saved_ms + choice->saved_ms, choice, i});
    }
  }
  std::ranges::stable_sort(all, {}, [](const Partial& one) { return std::pair(one.spent, -one.saved_ms); });
  const double gap = resolution * all.back().spent;
  std::vector<Partial> kept;
  for (const Partial& one : all) {
    if (!kept.empty() && one.saved_ms <= kept.back().saved_ms) continue;
    if (kept.size() >= 2 && one.spent - kept[kept.size() - 2].spent < gap) kept.pop_back();
    kept.push_back(one);
  }
  return kept;
}

std::string reason_to_spare(const Choices& choices) {
  const auto found = std::ranges::find_if(choices, [](const LayerCost* one) { return one->saved_ms > 0; });
  if (found == choices.end()) return "lowering it saves no time";
  return fmt::format("lowering it would add an error of {:.2g} to save {:.2g} ms", (*found)->error,
                     (*found)->saved_ms);
}

}  // namespace

Findings assign_layers(const std::vector<LayerCost>& costs, double budget) {
  std::vector<Choices> layers;
  std::map<std::vector<std::string>, size_t> places;
  for (const LayerCost& cost : costs) {
    const auto [entry, fresh] = places.try_emplace(cost.sources, layers.size());
    if (fresh) layers.emplace_back();
    layers[entry->second].push_back(&cost);
  }
  std::vector<std::vector<Partial>> fronts{{Partial()}};
  for (const Choices& choices : layers) fronts.push_back(extended(fronts.back(), choices, budget * budget));

  Choices chosen(layers.size());
  for (size_t i = layers.size(), at = fronts.back().size() - 1; i > 0; at = fronts[i--][at].before)
    chosen[i - 1] = fronts[i][at].choice;
  Findings findings;
  for (size_t i = 0; i < layers.size(); ++i) {
    if (chosen[i] == nullptr) {
      findings.spared.push_back({layers[i][0]->sources, reason_to_spare(layers[i])});
    } else {
      add_form(findings, *chosen[i]);
    }
  }
  return findings;
}

}  // namespace ridgeline
