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

/// A change that slows the incumbent by this factor is not tried on later incumbents.
constexpr double hopeless = 1.03;
/// A precision within this factor of the best, on the first route, is tried again on the tuned one.
constexpr double close_precision = 1.15;
/// A space of at most this many routes is tried whole in the end, which finds knobs that only gain together.
constexpr uint64_t small_space = 64;

constexpr std::array likeliest_precisions{"fp16", "bf16", "tf32", "fp32"};
/// Schedules need no new kernels, and so cost least to try. What code generation can gain, measuring tactics
/// has mostly found.
constexpr std::array stage_order{Knob::Stage::schedule, Knob::Stage::layout, Knob::Stage::fusion,
                                 Knob::Stage::precision, Knob::Stage::codegen};

struct Change {
  const Axis* axis;
  std::string value;
};

class AutoSearch {
 public:
  AutoSearch(const Expression& space, Explorer& explorer) : space_(space), explorer_(explorer) {
    for (const Knob::Stage stage : stage_order) {
      for (const Axis& axis : space) {
        if (axis.knob->stage != stage || &axis == precision_ || &axis == select_) continue;
        for (const std::string& value : axis.values) changes_.push_back({&axis, value});
      }
    }
  }

  void run() {
    explorer_.attempt(moved_into(space_, {}), measure_share);
    const std::vector<Change> close = try_precisions();
    select("measure", measure_share);
    while (improve()) select("measure", measure_share);
    select("exhaustive", exhaustive_share);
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
  static bool lists(const Axis* axis, std::string_view value) {
    return axis != nullptr && std::ranges::count(axis->values, value) > 0;
  }
  Route best() const { return moved_into(space_, parse_route(explorer_.incumbent().route)); }
  Route changed(const Route& route, const Change& change) const {
    return varied(space_, route, *change.axis, change.value);
  }

  /// Returns those that came close to the best.
  std::vector<Change> try_precisions() {
    std::vector<std::pair<Change, double>> results;
    for (const char* name : likeliest_precisions) {
      if (!lists(precision_, name)) continue;
      const Change change{precision_, name};
      const Trial* trial = explorer_.attempt(changed(moved_into(space_, {}), change), knob_share);
      if (trial != nullptr && explorer_.admitted(*trial)) results.emplace_back(change, trial->relative);
    }
    std::ranges::sort(results, {}, &std::pair<Change, double>::second);
    std::vector<Change> close;
    for (const auto& [change, relative] : results) {
      if (relative <= results[0].second * close_precision) close.push_back(change);
    }
    return close;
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

  /// Tries each change on the incumbent, and returns whether another route took its place.
  bool improve() {
    const int64_t first = explorer_.incumbent().id;
    std::vector<Change> kept;
    std::vector<Change> slight;
    for (const Change& change : changes_) {
      const double share = change_share();
      const Trial& before = explorer_.incumbent();
      const Trial* trial = explorer_.attempt(changed(best(), change), share);
      if (trial == nullptr) return false;
      if (!trial->measured()) continue;
      const Comparison comparison = explorer_.compare(*trial, before);
      if (explorer_.incumbent().id != before.id) {
        std::erase_if(slight, [&](const Change& other) { return other.axis == change.axis; });
        if (share > 0) explorer_.complete(best(), measure_share);
      } else if (explorer_.admitted(*trial) && trial->same_as == 0 && comparison.ratio < 1) {
        slight.push_back(change);
      }
      if (!comparison.slower() || comparison.ratio < hopeless) kept.push_back(change);
    }
    changes_ = std::move(kept);

    // Gains that are each lost in the noise may stand out together.
    Route together = best();
    for (const Change& change : slight) together = changed(together, change);
    explorer_.attempt(together, change_share());
    return explorer_.incumbent().id != first;
  }

  const Expression& space_;
  Explorer& explorer_;
  const Axis* precision_ = model_axis(knobs::precision);
  const Axis* select_ = model_axis(knobs::select);
  std::vector<Change> changes_;
};

}  // namespace

void auto_search(const Expression& space, Explorer& explorer) { AutoSearch(space, explorer).run(); }

}  // namespace ridgeline
