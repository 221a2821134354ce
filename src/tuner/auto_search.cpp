#include "tuner/auto_search.h"

#include <algorithm>
#include <array>
#include <utility>

#include "knobs/builder_knobs.h"
#include "knobs/fitting_knobs.h"
#include "knobs/graph_knobs.h"
#include "knobs/route_text.h"
#include "tuner/mix_search.h"
#include "tuner/region_search.h"
#include "tuner/space.h"
#include "tuner/surrogate.h"

namespace ridgeline {
namespace {

// The shares of the remaining time that one trial may spend on measuring tactics.
constexpr double knob_share = 0.125;
constexpr double measure_share = 0.5;
constexpr double exhaustive_share = 0.8;
/// When this share of the budget is left, the less likely changes make way for `-select=exhaustive`.
constexpr double exhaustive_reserve = 0.3;

/// A change that slows the incumbent by this factor is not tried again.
constexpr double hopeless = 1.03;
/// A precision within this factor of the best, on the first route, is tried again on the tuned one.
constexpr double close_precision = 1.15;
/// Guessing ends after this many guesses in a row that gain nothing.
constexpr int most_idle_guesses = 8;
/// So many are made before any is tried, which lets workers try them side by side.
constexpr size_t guesses_at_once = 4;
/// A space of at most this many routes is tried whole in the end, which finds knobs that only gain together.
constexpr uint64_t small_space = 64;

constexpr std::array likeliest_precisions{"fp16", "bf16", "int8", "fp8", "tf32", "fp32"};
/// Cheaper arithmetic nearly always gains. What code generation can gain, measuring tactics has mostly found.
constexpr std::array stage_order{Knob::Stage::precision, Knob::Stage::layout, Knob::Stage::schedule,
                                 Knob::Stage::fusion, Knob::Stage::codegen};

bool offers(const Axis* axis, std::string_view value) { return axis != nullptr && lists(*axis, value); }

class AutoSearch {
 public:
  AutoSearch(const Expression& space, const Explorer& explorer, uint64_t seed)
      : space_(space), explorer_(explorer), random_(seed) {
    std::vector<const Axis*> axes;
    for (const Axis& axis : space) axes.push_back(&axis);
    // Seed 0 keeps the order of the knob table, in which the likelier gains come first.
    if (seed != 0) std::ranges::shuffle(axes, random_);
    for (const Knob::Stage stage : stage_order) {
      for (const Axis* next : axes) {
        const Axis& axis = *next;
        if (axis.knob->stage != stage || &axis == precision_ || &axis == select_) continue;
        if (axis.knob->numerics == Knob::Numerics::keeps) exact_axes_.push_back(&axis);
        for (const std::string& value : axis.values) {
          const Change change{&axis, value};
          (change.undoes() ? undoings_ : choices_).push_back(change);
        }
      }
    }
  }

  /// As near to those routes as the space allows.
  std::vector<Attempt> within_space(const std::vector<std::string>& texts) const {
    std::vector<Attempt> attempts;
    for (const std::string& text : texts) {
      Route route;
      const Route earlier = parse_route(text);
      for (const Axis& axis : space_) {
        const std::optional<std::string> value = value_on(earlier, axis);
        if (value && lists(axis, *value)) route = varied(space_, route, axis, *value);
      }
      attempts.push_back({with_regions_of(space_, moved_into(space_, route), earlier), measure_share});
    }
    return attempts;
  }

  Step<> run(std::vector<Attempt> earlier_winners) {
    co_await Propose(first_, measure_share);
    co_await propose_each(earlier_winners.size(), [&](size_t i) { return earlier_winners[i]; });
    const std::vector<Route> close = co_await try_precisions();
    // Measured tactics may reverse the order of 8 bits and floats, which decides most of what follows.
    const auto rival = std::ranges::find_if(
        close, [&](const Route& route) { return asks_for_8_bits(route) != asks_for_8_bits(best()); });
    std::vector<Attempt> rivals;
    if (rival != close.end() && offers(select_, "measure"))
      rivals.push_back({changed(*rival, {select_, "measure"}), measure_share});
    co_await Propose(selecting("measure", measure_share), listed(rivals));
    for (const Attempt& attempt : rivals) co_await Propose(attempt);
    const auto exact = std::ranges::find_if(
        choices_, [](const Change& change) { return change.axis->knob->stage != Knob::Stage::precision; });
    co_await sweep({choices_.begin(), exact}, 0);
    if (combination_count(space_) > small_space) co_await decide_by_region();
    co_await time_in_place();
    co_await sweep({exact, choices_.end()}, 0);
    const bool settled = co_await climb(exhaustive_reserve);
    co_await Propose(selecting("exhaustive", exhaustive_share));
    if (!settled) co_await climb(0);
    for (const Route& route : close) {
      if (best().get(knobs::error_budget) == "off")
        co_await Propose(at_precision_of(route, best()), measure_share);
    }
    co_await guess();
    if (combination_count(space_) <= small_space) {
      const std::vector<Route> all = combinations(space_);
      co_await propose_each(all.size(), [&](size_t i) { return Attempt{all[i], measure_share}; });
    }
    co_return {};
  }

 private:
  Route best() const { return best_route(space_, explorer_); }
  Route changed(const Route& route, const Change& change) const {
    return varied(space_, route, *change.axis, change.value);
  }

  Route at_precision_of(const Route& model, const Route& route) const {
    const Route result = changed(route, {precision_, std::string(model.get(knobs::precision))});
    const std::string fallback(model.get(knobs::fallback));
    return asks_for_8_bits(model) && offers(fallback_, fallback) ? changed(result, {fallback_, fallback})
                                                                 : result;
  }

  /// The routes of `try_precisions`, should FP16 hold.
  Likely likely_precisions() const {
    std::vector<Attempt> attempts;
    for (const char* name : likeliest_precisions) {
      if (!offers(precision_, name)) continue;
      Route& route = attempts.emplace_back(changed(first_, {precision_, name}), knob_share).route;
      if (asks_for_8_bits(route) && offers(precision_, "fp16") && offers(fallback_, "fp16"))
        route = changed(route, {fallback_, "fp16"});
    }
    return listed(std::move(attempts));
  }

  /// Returns the routes that came close to the best, the fastest first.
  Step<std::vector<Route>> try_precisions() {
    std::vector<std::pair<Change, const Trial*>> results;
    bool fp16_holds = false;
    for (const char* name : likeliest_precisions) {
      if (!offers(precision_, name)) continue;
      const Change change{precision_, name};
      Route route = changed(first_, change);
      if (fp16_holds && asks_for_8_bits(route) && offers(fallback_, "fp16"))
        route = changed(route, {fallback_, "fp16"});
      const Trial* trial = co_await Propose(route, knob_share, likely_precisions());
      if (trial == nullptr || !trial->measured()) continue;
      results.emplace_back(change, trial);
      fp16_holds |= change.value == "fp16" && explorer_.admitted(*trial);
    }
    std::vector<const Trial*> widest_first;
    for (const std::string_view name : names_of(Precision{})) {
      for (const auto& [change, trial] : results) {
        if (change.value == name) widest_first.push_back(trial);
      }
    }
    co_await mix_precisions(space_, explorer_, widest_first);
    co_await try_static_scales(widest_first);
    co_await try_narrow_weights();
    const auto ratio = [&](const Trial* trial) {
      return explorer_.compare(*trial, explorer_.incumbent()).ratio;
    };
    std::ranges::stable_sort(widest_first, {}, ratio);
    std::vector<Route> close;
    for (const Trial* trial : widest_first) {
      if (ratio(trial) <= close_precision && explorer_.admitted(*trial))
        close.push_back(moved_into(space_, parse_route(trial->route)));
    }
    co_return close;
  }

  /// Finding scales in each call takes time, so INT8 may win with calibrated ones where it has lost with
  /// those.
  Step<> try_static_scales(std::vector<const Trial*> trials) {
    const Axis* scales = model_axis(space_, knobs::input_scales);
    for (const Trial* trial : trials) {
      const Route route = moved_into(space_, parse_route(trial->route));
      if (offers(scales, "static") && route.get(knobs::precision) == "int8" && explorer_.admitted(*trial))
        co_await Propose(changed(route, {scales, "static"}), knob_share);
    }
    co_return {};
  }

  /// Where a layer has few rows its weights bound it, and fewer bits for those alone gain the most.
  Step<> try_narrow_weights() {
    const Axis* weights = model_axis(space_, knobs::weight_precision);
    if (!offers(weights, "int8") || !offers(weights, "int4") || !offers(precision_, "int8")) co_return {};
    const bool in_8_bits = asks_for_8_bits(best()) && best().get(knobs::error_budget) == "off";
    const Route route = in_8_bits ? changed(best(), {weights, "int4"}) : changed(first_, {weights, "int8"});
    const Trial* trial = co_await Propose(route, knob_share);
    std::vector<const Trial*> trials{trial};
    if (trial != nullptr && trial->measured()) co_await mix_precisions(space_, explorer_, std::move(trials));
    co_return {};
  }

  Step<> decide_by_region() {
    if (!explorer_.admitted(explorer_.incumbent())) co_return {};
    std::vector<Change*> changes;
    for (std::vector<Change>* list : {&choices_, &undoings_}) {
      for (Change& change : *list) {
        if (varies_by_region(space_, *change.axis) && may_gain(change)) changes.push_back(&change);
      }
    }
    // Measuring tactics has found most of what code generation can gain.
    std::ranges::stable_partition(
        changes, [](const Change* change) { return change->axis->knob->stage != Knob::Stage::codegen; });
    co_return co_await search_regions(space_, explorer_, std::move(changes));
  }

  /// Tactics that gain alone may lose in the engine, so this is tried even if measuring has gained nothing.
  Step<> time_in_place() {
    if (!offers(timing_, "in_place") || !offers(select_, "measure")) co_return {};
    Attempt attempt = selecting("measure", measure_share);
    attempt.route = changed(attempt.route, {timing_, "in_place"});
    co_await Propose(attempt);
    co_return {};
  }

  /// The incumbent with that way of choosing tactics, unless it has a more thorough one already.
  Attempt selecting(const std::string& value, double share) const {
    const Route route = best();
    const bool applies = offers(select_, value) && route.get(knobs::select) != "exhaustive";
    return {applies ? changed(route, {select_, value}) : route, share, true};
  }

  /// Changes of several knobs at once, as all the trials together suggest them.
  Step<> guess() {
    for (int idle = 0; idle < most_idle_guesses;) {
      const int64_t before = explorer_.incumbent().id;
      const double share = co_await change_share();
      std::vector<Route> guesses;
      while (guesses.size() < guesses_at_once)
        guesses.push_back(guess_route(space_, exact_axes_, explorer_, random_));
      if (!co_await propose_each(guesses.size(), [&](size_t i) { return Attempt{guesses[i], share}; })) break;
      idle = explorer_.incumbent().id != before ? 0 : idle + static_cast<int>(guesses_at_once);
    }
    co_return {};
  }

  /// Whether the change can make the incumbent faster. Calibration changes only the loss, and a budget
  /// holds only for the fallback that it was found under.
  bool may_gain(const Change& change) const {
    const Route route = best();
    const Knob& knob = *change.axis->knob;
    const bool in_8_bits = asks_for_8_bits(route);
    const bool has_budget = route.get(knobs::error_budget) != "off";
    if (!explorer_.admitted(explorer_.incumbent()) || combination_count(space_) <= small_space) return true;
    if (steers_scales(knob)) return false;
    if (&knob == &knobs::weight_group) return route.get(knobs::weight_precision) == "int4";
    if (&knob == &knobs::input_scales || &knob == &knobs::rotation) return in_8_bits && !has_budget;
    if (&knob == &knobs::error_budget || &knob == &knobs::fallback) return in_8_bits && !has_budget;
    return !steers_levels(knob) || in_8_bits;
  }

  /// While the incumbent has tactics left to measure, any trial that measured would gain from those rather
  /// than from its own change.
  Step<double> change_share() {
    const Trial* latest = co_await Propose(best(), knob_share);
    co_return latest != nullptr && latest->unmeasured > 0 ? 0 : knob_share;
  }

  /// Sweeps all changes while there are gains. False if it stopped because only `reserve` of the budget is
  /// left.
  Step<bool> climb(double reserve) {
    for (int64_t last = 0; last != explorer_.incumbent().id;) {
      last = explorer_.incumbent().id;
      if (!co_await sweep(undoings_, reserve)) co_return false;
      co_await Propose(selecting("measure", measure_share));
      if (!co_await sweep(choices_, reserve)) co_return false;
    }
    co_return true;
  }

  /// Tries the first of `changes`. Most gain nothing, so the others are likely to follow on the same
  /// incumbent. Undoing an optimisation seldom gains, so its new problems are measured only if it comes close
  /// without.
  Step<const Trial*> try_change(std::span<const Change> changes) {
    const bool unlikely = changes[0].undoes();
    const double share = co_await change_share(), first_share = unlikely ? 0 : share;
    const Trial& before = explorer_.incumbent();
    const Route route = changed(best(), changes[0]);
    const Likely later = [&, next = size_t{1}]() mutable -> std::optional<Attempt> {
      while (next < changes.size() && (changes[next].dropped || !may_gain(changes[next]))) ++next;
      if (next == changes.size()) return std::nullopt;
      return Attempt{changed(best(), changes[next++]), first_share};
    };
    const Trial* trial = co_await Propose(route, first_share, later);
    if (trial == nullptr || share == 0 || !explorer_.admitted(*trial)) co_return trial;
    const bool leads = trial == &explorer_.incumbent();
    const bool close =
        unlikely && trial->id > before.id && explorer_.compare(*trial, before).ratio < hopeless;
    if (!leads && !close) co_return trial;
    const Attempt thorough{route, leads ? measure_share : share, true};
    co_return co_await Propose(thorough);
  }

  /// Tries each change on the incumbent. False if it stopped because only `reserve` of the budget is left.
  Step<bool> sweep(std::span<Change> changes, double reserve) {
    std::vector<Change> slight;
    for (size_t i = 0; i < changes.size(); ++i) {
      Change& change = changes[i];
      if (change.dropped || !may_gain(change)) continue;
      if (explorer_.budget_left() <= reserve) co_return false;
      const Trial& before = explorer_.incumbent();
      const Trial* trial = co_await try_change(changes.subspan(i));
      if (trial == nullptr) co_return false;
      change.dropped = !trial->measured();
      if (change.dropped) continue;
      const Comparison comparison = explorer_.compare(*trial, before);
      change.dropped = comparison.slower() && comparison.ratio >= hopeless;
      if (explorer_.incumbent().id != before.id) {
        std::erase_if(slight, [&](const Change& other) { return other.axis == change.axis; });
      } else if (explorer_.admitted(*trial) && trial->same_as == 0 && comparison.ratio < 1) {
        slight.push_back(change);
      }
    }

    // Gains that are each lost in the noise may stand out together, that of measuring tactics among them.
    Route together = best();
    if (!slight.empty() && offers(select_, "measure") && together.get(knobs::select) == "heuristic")
      slight.push_back({select_, "measure"});
    for (const Change& change : slight) together = changed(together, change);
    const double share = co_await change_share();
    co_return co_await Propose(together, share) != nullptr;
  }

  const Expression& space_;
  const Explorer& explorer_;
  std::mt19937_64 random_;
  const Route first_ = moved_into(space_, {});
  const Axis* precision_ = model_axis(space_, knobs::precision);
  const Axis* fallback_ = model_axis(space_, knobs::fallback);
  const Axis* select_ = model_axis(space_, knobs::select);
  const Axis* timing_ = model_axis(space_, knobs::tactic_timing);
  /// The changes that pick another way of doing something, and those that switch off what is on by default.
  std::vector<Change> choices_;
  std::vector<Change> undoings_;
  /// Those whose values leave the loss as it is.
  std::vector<const Axis*> exact_axes_;
};

}  // namespace

Step<> auto_search(const Expression& space, const Explorer& explorer, uint64_t seed,
                   std::vector<std::string> earlier_winners) {
  AutoSearch search(space, explorer, seed);
  co_return co_await search.run(search.within_space(earlier_winners));
}

}  // namespace ridgeline
