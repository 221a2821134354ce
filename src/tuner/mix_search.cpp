#include "tuner/mix_search.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "knobs/fitting_knobs.h"
#include "knobs/graph_knobs.h"
#include "knobs/route_text.h"
#include "measure/metric.h"
#include "tuner/space.h"

namespace ridgeline {
namespace {

/// The share of the remaining time that a trial may spend on measuring tactics.
constexpr double tactics_share = 0.125;
/// Repairs cost speed, so they are tried only on a route that takes at most this share of the incumbent's
/// time.
constexpr double worth_repair = 0.93;
/// A change is kept if it leaves at most this share of the loss.
constexpr double worth_keeping = 0.97;
/// A budget aims at this share of the tolerance, and the search ends once one is admitted above the second.
constexpr double aim = 0.96;
constexpr double near_enough = 0.9;
/// With less than the first share of the time left there may be no second try, so the first aims at the
/// second.
constexpr double short_of_time = 0.75;
constexpr double safe_aim = 0.8;
constexpr int most_budgets = 6;
/// The repairs of a route, after the first, must fit in this share of the budget.
constexpr double repairs_share = 0.12;
/// A precision that passes its tolerance by at most this factor may be repaired.
constexpr double reparable = 2;
/// The same for feeding back the error of 8-bit weights. It is slow, and the inputs' rounding stays.
constexpr double reparable_by_rounding = 1.3;
/// A fallback that loses at most this share of the tolerance leaves nearly all of it to the lowered layers,
/// so a wider one would only be slower.
constexpr double slight_excess = 0.4;
constexpr double as_fast = 1.05;

struct Fallback {
  Route base;
  /// The trial with its precision throughout, or null.
  const Trial* alone;
};

struct Repair {
  const Knob* knob;
  const char* value;
};
/// The likeliest to help come first.
const std::array repairs{Repair{&knobs::bias_correction, "on"},   Repair{&knobs::smoothing, "0.5"},
                         Repair{&knobs::weight_rounding, "gptq"}, Repair{&knobs::smoothing, "0.8"},
                         Repair{&knobs::calibration, "max"},      Repair{&knobs::calibration, "percentile"},
                         Repair{&knobs::calibration, "entropy"},  Repair{&knobs::narrow_activations, "off"},
                         Repair{&knobs::narrow_residuals, "off"}, Repair{&knobs::narrow_tables, "off"}};

bool has_narrow_weights(const Route& route) { return route.get(knobs::weight_precision) != "same"; }

/// The highest `rel-l2` of the trial's outputs, which is what error budgets are in.
double relative_error(const Trial& trial) {
  // Budgets are of errors on samples, which a bound for new inputs lies well above.
  const std::vector<double>& seen = trial.held_out_losses.empty() ? trial.all_losses : trial.held_out_losses;
  double worst = seen.empty() ? std::ranges::max(trial.losses) : 0;
  for (size_t i = 0; i < seen.size(); i += metric_count) worst = std::max(worst, seen[i]);
  return worst;
}

class Mixer {
 public:
  Mixer(const Expression& space, const Explorer& explorer) : space_(space), explorer_(explorer) {}

  Step<> run(const Trial& trial) {
    const Trial& repaired = *co_await repair(trial);
    if (explorer_.admitted(repaired)) co_return {};
    for (const Fallback& fallback : fallbacks_of(parse_route(repaired.route))) {
      if (!is_worth_it(repaired)) break;
      co_await try_budgets(fallback.base, repaired);
      if (fallback.alone != nullptr && explorer_.excess(*fallback.alone) <= slight_excess) break;
    }
    co_return {};
  }

 private:
  std::optional<Route> changed(const Route& route, const Knob& knob, std::string_view value) const {
    const Axis* axis = model_axis(space_, knob);
    if (axis == nullptr || !lists(*axis, value)) return std::nullopt;
    return varied(space_, route, *axis, std::string(value));
  }

  bool is_worth_it(const Trial& trial) const {
    const Comparison comparison = explorer_.compare(trial, explorer_.incumbent());
    return !explorer_.admitted(explorer_.incumbent()) ||
           (comparison.faster() && comparison.ratio <= worth_repair);
  }

  /// Of the trials that have `precision` throughout, the one that loses least. Null if there is none.
  const Trial* trial_at(std::string_view precision) const {
    const Trial* best = nullptr;
    for (const Trial& trial : explorer_.trials()) {
      const Route route = parse_route(trial.route);
      if (!trial.measured() || route.get(knobs::precision) != precision ||
          route.get(knobs::error_budget) != "off" || has_narrow_weights(route))
        continue;
      if (best == nullptr || explorer_.excess(trial) < explorer_.excess(*best)) best = &trial;
    }
    return best;
  }

  /// The narrowest first, as it is the fastest. Each costs a measurement of every layer, so one is left out
  /// if it loses too much by itself, or if the next is as fast and loses less.
  std::vector<Fallback> fallbacks_of(const Route& route) const {
    const auto precisions = names_of(Precision{});
    std::vector<Fallback> fallbacks;
    if (has_narrow_weights(route) && route.get(knobs::precision) == "fp32") return {{route, nullptr}};
    for (auto wider = std::make_reverse_iterator(std::ranges::find(precisions, route.get(knobs::precision)));
         wider != precisions.rend(); ++wider) {
      const std::optional<Route> base =
          route.get(knobs::fallback) == *wider ? route : changed(route, knobs::fallback, *wider);
      const Trial* alone = trial_at(*wider);
      if (!base || (alone != nullptr && explorer_.excess(*alone) > 1)) continue;
      const Trial* last = fallbacks.empty() ? nullptr : fallbacks.back().alone;
      if (alone != nullptr && last != nullptr && explorer_.excess(*alone) < explorer_.excess(*last) &&
          explorer_.compare(*alone, *last).ratio <= as_fast) {
        fallbacks.pop_back();
      }
      fallbacks.push_back({*base, alone});
    }
    return fallbacks;
  }

  /// The routes that `repair` goes on to if that one does not help.
  Likely repairs_after(const Trial& trial, const Knob& last, std::string_view last_value) const {
    const Route route = parse_route(trial.route);
    std::vector<Attempt> attempts;
    bool later = false;
    for (const auto& [knob, value] : repairs) {
      const bool applies = later && steers_scales(*knob) == steers_scales(last);
      if (const auto next = changed(route, *knob, value); next && applies && !asks_for(route, Precision::fp8))
        attempts.push_back({*next, tactics_share});
      later = later || (knob == &last && value == last_value);
    }
    return listed(std::move(attempts));
  }

  Step<const Trial*> repair(const Trial& missed) {
    const Trial* current = &missed;
    const bool in_8_bits = asks_for_8_bits(parse_route(missed.route));
    const bool fp8 = asks_for(parse_route(missed.route), Precision::fp8);
    const double start = explorer_.budget_left();
    int tried = 0;
    for (const auto& [knob, value] : repairs) {
      const double with_next = (start - explorer_.budget_left()) * (tried + 1) / std::max(tried, 1);
      if (explorer_.admitted(*current) || !is_worth_it(*current) || with_next > repairs_share) break;
      const std::optional<Route> route = changed(parse_route(current->route), *knob, value);
      const bool may_round_better = has_narrow_weights(parse_route(missed.route)) ||
                                    (in_8_bits && explorer_.excess(*current) <= reparable_by_rounding);
      const bool suits =
          knob == &knobs::weight_rounding ? may_round_better : steers_scales(*knob) == in_8_bits;
      if (!route || !suits) continue;
      // FP8 is never clipped, and its steps already follow each channel's size.
      if (fp8 && knob != &knobs::bias_correction) continue;
      const Trial* trial = co_await Propose(*route, tactics_share, repairs_after(*current, *knob, value));
      if (trial == nullptr) break;
      ++tried;
      if (trial->measured() && (explorer_.admitted(*trial) ||
                                explorer_.excess(*trial) < worth_keeping * explorer_.excess(*current))) {
        current = trial;
      }
    }
    co_return current;
  }

  Step<> try_budgets(const Route& base, const Trial& whole) {
    // The largest budget that was admitted, and the smallest that was not.
    double low = 0, high = INFINITY, last_excess = explorer_.excess(whole);
    const double first_aim = explorer_.budget_left() < short_of_time ? safe_aim : aim;
    double budget = first_aim * relative_error(whole) / explorer_.excess(whole);
    // A loss that is infinite, or any beside a tolerance of 0, gives no proportion.
    if (!std::isnormal(budget)) budget = std::min(relative_error(whole), 0.1) / 4;
    for (int step = 0; step < most_budgets; ++step) {
      const std::optional<Route> route = changed(base, knobs::error_budget, fmt::format("{:.3g}", budget));
      if (!route) break;
      const Trial* trial = co_await Propose(*route, tactics_share);
      if (trial == nullptr || !trial->measured()) break;
      const double excess = explorer_.excess(*trial);
      // A smaller budget is slower still.
      if (excess > 1 ? !explorer_.compare(*trial, explorer_.incumbent()).faster() : excess >= near_enough)
        break;
      (excess > 1 ? high : low) = budget;
      budget *= std::clamp(aim / excess, 0.25, 2.0);
      if (low > 0 && std::isfinite(high)) {
        if (high < 1.05 * low) break;
        budget = std::clamp(budget, low * std::pow(high / low, 0.3), low * std::pow(high / low, 0.7));
      } else if (excess > 1) {
        // A budget that has changed nothing is far above what the layers spend.
        budget = std::min(budget, (excess < worth_keeping * last_excess ? 0.85 : 0.5) * high);
      }
      last_excess = excess;
    }
    co_return {};
  }

  const Expression& space_;
  const Explorer& explorer_;
};

}  // namespace

Step<> mix_precisions(const Expression& space, const Explorer& explorer, std::vector<const Trial*> trials) {
  // Errors add as squares do, so 1 / excess^2 of the layers fit, and bring that share of the gain.
  const auto promise = [&](const Trial* trial) -> double {
    const double excess = explorer.excess(*trial);
    if (excess <= reparable) return INFINITY;
    return (1 - explorer.compare(*trial, explorer.incumbent()).ratio) / (excess * excess);
  };
  std::ranges::stable_sort(trials, std::greater<>(), promise);
  Mixer mixer(space, explorer);
  for (const Trial* trial : trials) co_await mixer.run(*trial);
  co_return {};
}

}  // namespace ridgeline
