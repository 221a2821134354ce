#include "tuner/surrogate.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "knobs/route_text.h"
#include "tuner/space.h"

namespace ridgeline {
namespace {

// In the logarithm of the time: how far a value's effect is expected to lie from 0, and the least by which a
// trial is taken to miss the model, since knobs do not quite act apart.
constexpr double usual_effect = 0.1;
constexpr double least_misfit = 0.01;
constexpr int sweeps = 60;

/// One value of one setting, and the trials that have it.
struct Effect {
  std::vector<size_t> rows;
  double size = 0;
};

}  // namespace

Route guess_route(const Expression& space, std::span<const Axis* const> axes, const Explorer& explorer,
                  std::mt19937_64& random) {
  const Route best = best_route(space, explorer);
  // Effects are beside the incumbent's values, which have none.
  std::map<std::pair<const Axis*, std::string>, Effect> effects;
  std::vector<double> residuals, weights;
  for (const Trial& trial : explorer.trials()) {
    if (!trial.measured() || trial.same_as != 0) continue;
    const Route route = parse_route(trial.route);
    for (const Axis& axis : space) {
      const std::optional<std::string> value = value_on(route, axis);
      if (value != value_on(best, axis))
        effects[{&axis, value.value_or("")}].rows.push_back(residuals.size());
    }
    const Comparison comparison = explorer.compare(trial, explorer.incumbent());
    residuals.push_back(std::log(comparison.ratio));
    // A noise is about two standard deviations.
    weights.push_back(1 / (least_misfit * least_misfit + comparison.noise * comparison.noise / 4));
  }

  // Gibbs sampling: each effect in turn is drawn given all the others.
  std::normal_distribution<double> normal;
  for (int sweep = 0; sweep < sweeps; ++sweep) {
    for (auto& [setting, effect] : effects) {
      double precision = 1 / (usual_effect * usual_effect), sum = 0;
      for (const size_t row : effect.rows) {
        precision += weights[row];
        sum += weights[row] * (residuals[row] + effect.size);
      }
      const double size = sum / precision + normal(random) / std::sqrt(precision);
      for (const size_t row : effect.rows) residuals[row] -= size - effect.size;
      effect.size = size;
    }
  }

  Route route = best;
  for (const Axis* axis : axes) {
    double least = 0;
    for (const std::string& value : axis->values) {
      // A value with no effect has left every plan as it was, or has failed.
      const auto found = effects.find({axis, value});
      if (found == effects.end() || found->second.size >= least) continue;
      least = found->second.size;
      route = varied(space, route, *axis, value);
    }
  }
  return route;
}

}  // namespace ridgeline
