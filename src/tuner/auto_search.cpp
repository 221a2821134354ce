#include "tuner/auto_search.h"

#include <algorithm>
#include <array>
#include <utility>

#include "knobs/builder_knobs.h"
#include "knobs/fitting_knobs.h"
#include "knobs/graph_knobs.h"
#include "knobs/route_text.h"
#include "tuner/mix_search.h"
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
/// A space of at most this many routes is tried whole in the end, which finds knobs that only gain together.
constexpr uint64_t small_space = 64;

constexpr std::array likeliest_precisions{"fp16", "bf16", "int8", "fp8", "tf32", "fp32"};
/// Cheaper arithmetic nearly always gains. What code generation can gain, measuring tactics has mostly found.
constexpr std::array stage_order{Knob::Stage::precision, Knob::Stage::layout, Knob::Stage::schedule,
                                 Knob::Stage::fusion, Knob::Stage::codegen};

struct Change {
  const Axis* axis;
  std::string value;
  bool dropped = false;
};

bool offers(const Axis* axis, std::string_view value) { return axis != nullptr && lists(*axis, value); }

class AutoSearch {
 public:
  AutoSearch(const Expression& space, Explorer& explorer, uint64_t seed)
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
          const bool undoes = value == "off" && axis.knob->default_value != value;
          (undoes ? undoings_ : choices_).push_back({&axis, value});
        }
      }
    }
  }

  void run() {
    explorer_.attempt(first_, measure_share);
    const std::vector<Route> close = try_precisions();
    if (explorer_.workers() > 1) measure_side_by_side(close);
    select("measure", measure_share);
    // Measured tactics may reverse the order of 8 bits and floats, which decides most of what follows.
    const auto rival = std::ranges::find_if(
        close, [&](const Route& route) { return asks_for_8_bits(route) != asks_for_8_bits(best()); });
    if (rival != close.end() && offers(select_, "measure"))
      explorer_.attempt(changed(*rival, {select_, "measure"}), measure_share);
    sweep(choices_, 0);
    const bool settled = climb(exhaustive_reserve);
    select("exhaustive", exhaustive_share);
    if (!settled) climb(0);
    for (const Route& route : close) {
      if (best().get(knobs::error_budget) == "off")
        explorer_.attempt(at_precision_of(route, best()), measure_share);
    }
    explorer_.workers() > 1 ? guess_side_by_side() : guess();
    if (combination_count(space_) <= small_space) {
      std::vector<Attempt> all;
      for (const Route& route : combinations(space_)) all.push_back({route, measure_share});
      explorer_.attempt_all(all);
    }
  }

 private:
  Route best() const { return moved_into(space_, parse_route(explorer_.incumbent().route)); }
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
  std::vector<Route> likely_precisions() const {
    std::vector<Route> routes;
    for (const char* name : likeliest_precisions) {
      if (!offers(precision_, name)) continue;
      Route& route = routes.emplace_back(changed(first_, {precision_, name}));
      if (asks_for_8_bits(route) && offers(precision_, "fp16") && offers(fallback_, "fp16"))
        route = changed(route, {fallback_, "fp16"});
    }
    return routes;
  }

  /// Returns the routes that came close to the best, the fastest first.
  std::vector<Route> try_precisions() {
    std::vector<std::pair<Change, const Trial*>> results;
    bool fp16_holds = false;
    for (const char* name : likeliest_precisions) {
      if (!offers(precision_, name)) continue;
      const Change change{precision_, name};
      Route route = changed(first_, change);
      if (fp16_holds && asks_for_8_bits(route) && offers(fallback_, "fp16"))
        route = changed(route, {fallback_, "fp16"});
      const Trial* trial = explorer_.attempt_beside(route, knob_share, likely_precisions());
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
    mix_precisions(space_, explorer_, widest_first);
    const auto ratio = [&](const Trial* trial) {
      return explorer_.compare(*trial, explorer_.incumbent()).ratio;
    };
    std::ranges::stable_sort(widest_first, {}, ratio);
    std::vector<Route> close;
    for (const Trial* trial : widest_first) {
      if (ratio(trial) <= close_precision && explorer_.admitted(*trial))
        close.push_back(moved_into(space_, parse_route(trial->route)));
    }
    return close;
  }

  /// Tries the incumbent with that way of choosing tactics, unless it has a more thorough one already.
  void select(const std::string& value, double share) {
    const Route route = best();
    const bool applies = offers(select_, value) && route.get(knobs::select) != "exhaustive";
    explorer_.complete(applies ? changed(route, {select_, value}) : route, share);
  }

  /// Changes of several knobs at once, as all the trials together suggest them.
  void guess() {
    for (int idle = 0; idle < most_idle_guesses; ++idle) {
      const int64_t before = explorer_.incumbent().id;
      if (explorer_.attempt(guess_route(space_, exact_axes_, explorer_, random_), change_share()) == nullptr)
        return;
      if (explorer_.incumbent().id != before) idle = -1;
    }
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
    if (&knob == &knobs::error_budget || &knob == &knobs::fallback) return in_8_bits && !has_budget;
    return !steers_levels(knob) || in_8_bits;
  }

  /// While the incumbent has tactics left to measure, any trial that measured would gain from those rather
  /// than from its own change.
  double change_share() {
    const Trial* latest = explorer_.attempt(best(), knob_share);
    return latest != nullptr && latest->unmeasured > 0 ? 0 : knob_share;
  }

  /// Sweeps all changes while there are gains. False if it stopped because only `reserve` of the budget is
  /// left.
  bool climb(double reserve) {
    for (int64_t last = 0; last != explorer_.incumbent().id;) {
      last = explorer_.incumbent().id;
      if (!sweep(undoings_, reserve)) return false;
      select("measure", measure_share);
      if (!sweep(choices_, reserve)) return false;
    }
    return true;
  }

  /// Undoing an optimisation seldom gains, so its new problems are measured only if it comes close without.
  const Trial* try_change(const Change& change, bool unlikely) {
    const double share = change_share();
    const Trial& before = explorer_.incumbent();
    const Route route = changed(best(), change);
    const Trial* trial = explorer_.attempt(route, unlikely ? 0 : share);
    if (trial == nullptr || share == 0 || !explorer_.admitted(*trial)) return trial;
    if (trial == &explorer_.incumbent()) return explorer_.complete(route, measure_share);
    const bool close =
        unlikely && trial->id > before.id && explorer_.compare(*trial, before).ratio < hopeless;
    return close ? explorer_.complete(route, share) : trial;
  }

  /// Tries each change on the incumbent. False if it stopped because only `reserve` of the budget is left.
  bool sweep(std::vector<Change>& changes, double reserve) {
    if (explorer_.workers() > 1) return sweep_side_by_side(changes, reserve);
    std::vector<Change> slight;
    for (Change& change : changes) {
      if (change.dropped || !may_gain(change)) continue;
      if (explorer_.budget_left() <= reserve) return false;
      const Trial& before = explorer_.incumbent();
      const Trial* trial = try_change(change, &changes == &undoings_);
      if (trial == nullptr) return false;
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
    return try_together(slight);
  }

  /// Gains that are each lost in the noise may stand out together, that of measuring tactics among them.
  bool try_together(std::vector<Change> slight) {
    Route together = best();
    if (!slight.empty() && offers(select_, "measure") && together.get(knobs::select) == "heuristic") {
      slight.push_back({select_, "measure"});
    }
    for (const Change& change : slight) together = changed(together, change);
    return explorer_.attempt(together, change_share()) != nullptr;
  }

  // The same steps for several workers.

  void measure_side_by_side(const std::vector<Route>& close) {
    if (!offers(select_, "measure") || best().get(knobs::select) == "exhaustive") return;
    std::vector<Route> rivals;
    for (const Route& route : close) rivals.push_back(changed(route, {select_, "measure"}));
    rivals.resize(std::min(rivals.size(), explorer_.workers()));
    explorer_.attempt_beside(changed(best(), {select_, "measure"}), measure_share, rivals);
  }

  void guess_side_by_side() {
    const double share = change_share();
    int64_t leader = 0;
    int idle = 0;
    explorer_.attempt_each([&]() -> std::optional<Attempt> {
      if (std::exchange(leader, explorer_.incumbent().id) != explorer_.incumbent().id) idle = 0;
      if (idle == most_idle_guesses) return std::nullopt;
      ++idle;
      return Attempt{guess_route(space_, exact_axes_, explorer_, random_), share};
    });
  }

  /// Each change is made to the incumbent of the moment when a worker is free for it. Changes that gained at
  /// the same time lack each other, so they are tried together in the end.
  bool sweep_side_by_side(std::vector<Change>& changes, double reserve) {
    struct Gain {
      double ratio;
      Change change;
      std::optional<std::string> value_before;
    };
    std::vector<Gain> gains;
    std::vector<Attempt> completions;
    const bool unlikely = &changes == &undoings_;
    const double share = change_share();
    auto next = changes.begin();
    const bool in_time = explorer_.attempt_each([&]() -> std::optional<Attempt> {
      if (!completions.empty()) {
        Attempt completion = std::move(completions.back());
        completions.pop_back();
        return completion;
      }
      while (next != changes.end() && (next->dropped || !may_gain(*next))) ++next;
      if (next == changes.end() || explorer_.budget_left() <= reserve) return std::nullopt;
      Change* change = &*next++;
      const Trial* before = &explorer_.incumbent();
      const Route base = best(), route = changed(base, *change);
      const auto judge = [&, change, before, base](const Trial& trial) {
        const Comparison comparison = trial.measured() ? explorer_.compare(trial, *before) : Comparison();
        change->dropped = !trial.measured() || (comparison.slower() && comparison.ratio >= hopeless);
        if (explorer_.admitted(trial) && trial.same_as == 0 && comparison.ratio < 1)
          gains.push_back({comparison.ratio, *change, value_on(base, *change->axis)});
      };
      const auto complete_or_judge = [&, before, route, judge](const Trial& trial) {
        if (share == 0 || trial.unmeasured == 0 || !explorer_.admitted(trial)) return judge(trial);
        const bool leads = &trial == &explorer_.incumbent();
        const bool close =
            unlikely && trial.id > before->id && explorer_.compare(trial, *before).ratio < hopeless;
        if (!leads && !close) return judge(trial);
        completions.push_back({route, leads ? measure_share : share, true, judge});
      };
      return Attempt{route, unlikely ? 0 : share, false, complete_or_judge};
    });
    if (!in_time || next != changes.end()) return false;

    // Of several values of one knob, the last counts.
    std::ranges::sort(gains, std::greater<>(), &Gain::ratio);
    std::vector<Change> lacking;
    for (const Gain& gain : gains) {
      if (value_on(best(), *gain.change.axis) == gain.value_before) lacking.push_back(gain.change);
    }
    return try_together(lacking);
  }

  const Expression& space_;
  Explorer& explorer_;
  std::mt19937_64 random_;
  const Route first_ = moved_into(space_, {});
  const Axis* precision_ = model_axis(space_, knobs::precision);
  const Axis* fallback_ = model_axis(space_, knobs::fallback);
  const Axis* select_ = model_axis(space_, knobs::select);
  /// The changes that pick another way of doing something, and those that switch off what is on by default.
  std::vector<Change> choices_;
  std::vector<Change> undoings_;
  /// Those whose values leave the loss as it is.
  std::vector<const Axis*> exact_axes_;
};

}  // namespace

void auto_search(const Expression& space, Explorer& explorer, uint64_t seed) {
  AutoSearch(space, explorer, seed).run();
}

}  // namespace ridgeline
