#include "tuner/auto_search.h"

#include <algorithm>
#include <array>

#include "knobs/builder_knobs.h"
#include "knobs/graph_knobs.h"
#include "knobs/route_text.h"
#include "tuner/space.h"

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
/// Repairs cost speed, so they are tried only on a route that takes at most this share of the incumbent's
/// time.
constexpr double worth_repair = 0.93;
/// A space of at most this many routes is tried whole in the end, which finds knobs that only gain together.
constexpr uint64_t small_space = 64;

constexpr std::array likeliest_precisions{"fp16", "bf16", "tf32", "fp32"};
/// Cheaper arithmetic nearly always gains. What code generation can gain, measuring tactics has mostly found.
constexpr std::array stage_order{Knob::Stage::precision, Knob::Stage::layout, Knob::Stage::schedule,
                                 Knob::Stage::fusion, Knob::Stage::codegen};

struct Change {
  const Axis* axis;
  std::string value;
  bool dropped = false;
};

bool lists(const Axis* axis, std::string_view value) {
  return axis != nullptr && std::ranges::count(axis->values, value) > 0;
}

class AutoSearch {
 public:
  AutoSearch(const Expression& space, Explorer& explorer) : space_(space), explorer_(explorer) {
    for (const Knob::Stage stage : stage_order) {
      for (const Axis& axis : space) {
        if (axis.knob->stage != stage || &axis == precision_ || &axis == select_) continue;
        for (const std::string& value : axis.values) {
          const bool undoes = value == "off" && axis.knob->default_value != value;
          (undoes ? undoings_ : choices_).push_back({&axis, value});
        }
      }
    }
  }

  void run() {
    explorer_.attempt(first_, measure_share);
    const std::vector<Change> close = try_precisions();
    select("measure", measure_share);
    sweep(choices_, 0);
    const bool settled = climb(exhaustive_reserve);
    select("exhaustive", exhaustive_share);
    if (!settled) climb(0);
    for (const Change& change : close) explorer_.attempt(changed(best(), change), measure_share);
    if (combination_count(space_) <= small_space) {
      for (const Route& route : combinations(space_)) explorer_.attempt(route, measure_share);
    }
  }

 private:
  const Axis* model_axis(const Knob& knob) const {
    const auto found = std::ranges::find_if(
        space_, [&](const Axis& axis) { return axis.knob == &knob && axis.glob.empty(); });
    return found == space_.end() ? nullptr : &*found;
  }
  Route best() const { return moved_into(space_, parse_route(explorer_.incumbent().route)); }
  Route changed(const Route& route, const Change& change) const {
    return varied(space_, route, *change.axis, change.value);
  }

  /// Returns those that came close to the best.
  std::vector<Change> try_precisions() {
    std::vector<std::pair<Change, const Trial*>> results;
    for (const char* name : likeliest_precisions) {
      if (!lists(precision_, name)) continue;
      const Change change{precision_, name};
      const Trial* trial = explorer_.attempt(changed(first_, change), knob_share);
      if (trial != nullptr && trial->measured()) results.emplace_back(change, trial);
    }
    std::vector<Change> close;
    for (const auto& [change, trial] : results) {
      if (!explorer_.admitted(*trial)) repair(*trial);
    }
    for (const auto& [change, trial] : results) {
      const bool near = explorer_.compare(*trial, explorer_.incumbent()).ratio <= close_precision;
      if (near && explorer_.admitted(*trial)) close.push_back(change);
    }
    return close;
  }

  /// A fast route that loses too much may be admitted with some of its narrowing undone. Each step is kept if
  /// it lowers the loss, until the route is admitted or no longer fast.
  void repair(const Trial& missed) {
    const Trial* current = &missed;
    for (const Change& change : undoings_) {
      if (change.axis->knob->stage != Knob::Stage::precision) continue;
      const Comparison comparison = explorer_.compare(*current, explorer_.incumbent());
      if (explorer_.admitted(*current) || !comparison.faster() || comparison.ratio > worth_repair) return;
      const Trial* trial = explorer_.attempt(changed(parse_route(current->route), change), knob_share);
      if (trial != nullptr && trial->measured() && explorer_.nearer(*trial, *current)) current = trial;
    }
  }

  /// Tries the incumbent with that way of choosing tactics, unless it has a more thorough one already.
  void select(const std::string& value, double share) {
    const Route route = best();
    const bool applies = lists(select_, value) && route.get(knobs::select) != "exhaustive";
    explorer_.complete(applies ? changed(route, {select_, value}) : route, share);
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
    std::vector<Change> slight;
    for (Change& change : changes) {
      if (change.dropped) continue;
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

    // Gains that are each lost in the noise may stand out together, that of measuring tactics among them.
    Route together = best();
    if (!slight.empty() && lists(select_, "measure") && together.get(knobs::select) == "heuristic") {
      slight.push_back({select_, "measure"});
    }
    for (const Change& change : slight) together = changed(together, change);
    return explorer_.attempt(together, change_share()) != nullptr;
  }

  const Expression& space_;
  Explorer& explorer_;
  const Route first_ = moved_into(space_, {});
  const Axis* precision_ = model_axis(knobs::precision);
  const Axis* select_ = model_axis(knobs::select);
  /// The changes that pick another way of doing something, and those that switch off what is on by default.
  std::vector<Change> choices_;
  std::vector<Change> undoings_;
};

}  // namespace

void auto_search(const Expression& space, Explorer& explorer) { AutoSearch(space, explorer).run(); }

}  // namespace ridgeline
