#include "heuristic/analytic.h"

#include <algorithm>
#include <cmath>

namespace ridgeline {
namespace {

/// A good kernel takes this many times its roofline.
constexpr double usual_distance = 1.4;
/// What a step down the order of the providers, and of one provider's tactics, is taken to cost.
constexpr double provider_step = 1.15, tactic_step = 1.04;
constexpr double last_resort_step = 20;

/// How a tactic cuts a problem into pieces of work, as far as its settings tell.
struct Cut {
  /// The columns and the split are 0 if the tactic has no such setting.
  double rows = 1, columns = 0, split = 0, stages = 1;

  explicit Cut(const Tactic& tactic) {
    for (const auto& [setting, value] : tactic.settings) {
      if (value <= 0) continue;
      const std::string_view name = setting;
      const auto size = static_cast<double>(value);
      if (name == "m" || name == "queries" || name == "rows" || name == "tile") rows *= size;
      if (name == "warps") rows *= 16 * size;
      if (name == "n" || name == "vector") columns = std::max(columns, 1.0) * size;
      if (name == "split") split = size;
      if (name == "stages") stages = size;
    }
  }

  double pieces(const Traits& traits) const {
    return traits.count * std::ceil(traits.rows / rows) *
           (columns > 0 ? std::ceil(traits.columns / columns) : 1) * std::max(split, 1.0);
  }
  double slices() const { return std::max(split * stages, 1.0); }
};

}  // namespace

std::span<const std::string_view> names_of(Ranked::Basis) {
  static constexpr std::string_view names[] = {"model", "fitted", "measured"};
  return names;
}

std::vector<Ranked> in_order(std::vector<Ranked> ranking) {
  // A candidate is large, so each is moved only once.
  std::vector<std::tuple<bool, bool, bool, double, size_t>> keys;
  keys.reserve(ranking.size());
  for (const Ranked& one : ranking)
    keys.emplace_back(one.candidate.unproven, std::isinf(one.ms), one.last_resort, one.ms, keys.size());
  std::ranges::sort(keys);
  std::vector<Ranked> ordered;
  ordered.reserve(ranking.size());
  for (const auto& key : keys) ordered.push_back(std::move(ranking[std::get<size_t>(key)]));
  return ordered;
}

std::vector<Ranked> rank_by_model(std::vector<Offer> offers, const Traits& traits) {
  std::erase_if(offers, [](const Offer& offer) { return offer.candidates.empty(); });
  std::ranges::stable_sort(offers, {},
                           [](const Offer& offer) { return std::pair(offer.last_resort, offer.yields); });
  const auto predicts = [](const Offer& offer) { return offer.candidates[0].predicted_ms > 0; };
  size_t count = 0;
  for (const Offer& offer : offers) count += offer.candidates.size();
  std::vector<Ranked> ranking;
  ranking.reserve(count);
  double leading_ms = 0;
  for (auto first = offers.begin(); first != offers.end();) {
    // Neighbours that predict their times compete by those.
    const auto last = predicts(*first) ? std::find_if_not(first, offers.end(), predicts) : first + 1;
    double own_ms = predicts(*first) ? INFINITY : usual_distance * traits.floor_ms();
    for (auto offer = first; offer != last && predicts(*offer); ++offer)
      own_ms = std::min(own_ms, offer->candidates[0].predicted_ms);
    const double least_ms = leading_ms * (first->last_resort ? last_resort_step : provider_step);
    leading_ms = std::max(own_ms, least_ms);
    for (; first != last; ++first) {
      double next_ms = leading_ms;
      for (int place = 0; Candidate& candidate : first->candidates) {
        const double ms = candidate.predicted_ms > 0 ? candidate.predicted_ms * leading_ms / own_ms : next_ms;
        ranking.push_back({std::move(candidate), place++, first->last_resort, ms, ms});
        next_ms *= tactic_step;
      }
    }
  }
  return in_order(std::move(ranking));
}

void describe(std::vector<float>& point, const Traits& traits, const std::vector<Ranked>& ranking,
              const Ranked& one, const std::vector<std::string>& settings) {
  const Tactic& tactic = one.candidate.tactic;
  const Cut cut(tactic);
  const double waves = cut.pieces(traits) / traits.processors;
  const auto logarithm = [](double value) { return static_cast<float>(std::log2(value)); };
  point = traits.features;
  point.insert(point.end(), {static_cast<float>(one.place), 8 * logarithm(one.model_ms / ranking[0].model_ms),
                             4 * logarithm(one.model_ms / traits.floor_ms()), logarithm(waves),
                             static_cast<float>(8 * waves / std::ceil(waves)),
                             logarithm(std::max(traits.depth, 1.0) / cut.slices()),
                             static_cast<float>(ranking[0].candidate.tactic.provider == tactic.provider)});
  // Both are in the order of their names.
  auto own = tactic.settings.begin();
  for (const std::string& name : settings) {
    int order = 1;
    while (own != tactic.settings.end() && (order = own->first.compare(name)) < 0) ++own;
    point.push_back(order == 0 ? static_cast<float>((own++)->second) : 0);
  }
}

}  // namespace ridgeline
