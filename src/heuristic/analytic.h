#pragma once

#include "heuristic/traits.h"
#include "tactics/provider.h"

// What can be said of tactics without any measurement.

namespace ridgeline {

/// A candidate among those of all providers.
struct Ranked {
  /// What its time rests on.
  enum class Basis : uint8_t { model, fitted, measured };

  Candidate candidate;
  /// In its provider's own ranking, from 0.
  int place = 0;
  bool last_resort = false;
  /// By the analytic model alone.
  double model_ms = 0;
  /// What it is ranked by. It is infinite for one that failed when it was measured.
  double ms = 0;
  Basis basis = Basis::model;
};
std::span<const std::string_view> names_of(Ranked::Basis);

/// The least `ms` first, then last resorts, and then those that failed. Equals keep their order.
std::vector<Ranked> in_order(std::vector<Ranked> ranking);

/// The candidates of `offers`, which are in the order of the device's providers, the fastest first by the
/// analytic model. A provider that models its own tiles and waves gives its times. The others' follow from
/// the roofline, and keep to the order of the providers and to each one's own.
std::vector<Ranked> rank_by_model(std::vector<Offer> offers, const Traits& traits);

/// `traits.features`, then those of one of `ranking`, which is `rank_by_model`'s, and then its `settings`.
void describe(std::vector<float>& point, const Traits& traits, const std::vector<Ranked>& ranking,
              const Ranked& one, const std::vector<std::string>& settings);
/// How many features it gives beside the settings.
inline constexpr size_t fixed_features = problem_features + 7;

}  // namespace ridgeline
