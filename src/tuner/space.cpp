#include "tuner/space.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "base/error.h"
#include "knobs/builder_knobs.h"
#include "knobs/cpu_knobs.h"
#include "knobs/cuda_knobs.h"
#include "knobs/fitting_knobs.h"
#include "knobs/graph_knobs.h"

namespace ridgeline {
namespace {

bool sets(const Route::Setting& setting, const Axis& axis) {
  return setting.knob == axis.knob && setting.glob == axis.glob;
}

bool is_of_8_bits(const Knob& knob) {
  return steers_scales(knob) || steers_levels(knob) || steers_packing(knob) || &knob == &knobs::fuse_qdq;
}

void drop_8_bits(Axis& axis) {
  for (const Precision precision : {Precision::int8, Precision::fp8})
    std::erase(axis.values, name_of(precision));
}

/// Leaves weights as wide as their arithmetic, and rounded to nearest. False if the axis has no such value.
bool drop_narrow_weights(Axis& axis) {
  if (axis.knob != &knobs::weight_precision && axis.knob != &knobs::weight_rounding) return true;
  if (!lists(axis, axis.knob->default_value)) return false;
  axis.values = {std::string(axis.knob->default_value)};
  return true;
}

Axis precision_axis(const std::vector<Precision>& precisions) {
  Axis axis{&knobs::precision, "", {std::string(knobs::precision.default_value)}};
  for (const Precision precision : precisions) {
    const std::string name(name_of(precision));
    if (!lists(axis, name)) axis.values.push_back(name);
  }
  return axis;
}

bool is_for_a_region(const Expression& space, const Route::Setting& setting) {
  if (setting.glob.empty()) return false;
  const Axis* axis = model_axis(space, *setting.knob);
  return axis != nullptr && varies_by_region(space, *axis) && lists(*axis, setting.value);
}

}  // namespace

bool lists(const Axis& axis, std::string_view value) {
  return std::ranges::any_of(axis.values, [&](const std::string& listed) {
    if (listed == value || axis.knob != &knobs::error_budget || axis.values.size() == 1)
      return listed == value;
    const std::optional<double> budget = parse_error_budget(value);
    return budget && budget <= parse_error_budget(listed);
  });
}

const Axis* model_axis(const Expression& space, const Knob& knob) {
  const auto found =
      std::ranges::find_if(space, [&](const Axis& axis) { return axis.knob == &knob && axis.glob.empty(); });
  return found == space.end() ? nullptr : &*found;
}

Expression device_space(const DeviceInfo& device) {
  const Axis precisions = precision_axis(device.precisions);
  const bool has_int8 = lists(precisions, name_of(Precision::int8));
  Expression space;
  for (const Knob* knob : all_knobs()) {
    if (knob == &knobs::exact_sizes) continue;  // it only gives up speed, for less compiling
    if (knob == &knobs::cpu_thread_threshold && device.processors == 1) continue;
    if (knob == &knobs::precision) {
      space.push_back(precisions);
    } else if (knob == &knobs::fallback) {
      space.push_back({knob, "", precisions.values});
      drop_8_bits(space.back());
    } else if (knob == &knobs::error_budget) {
      space.push_back({knob, "", {"off", "inf"}});
    } else if (knob->acts_on(device.kind) && !knob->value_list.empty() &&
               (has_int8 || !is_of_8_bits(*knob))) {
      space.push_back({knob, "", knob->values()});
    }
  }
  return space;
}

Expression with_precisions(Expression space, const std::vector<Precision>& allowed) {
  const Axis all = precision_axis(allowed);
  bool has_axis = false;
  for (Axis& axis : space) {
    // An axis that leaves no choice was asked for by name.
    if (!lists(all, name_of(Precision::int8))) drop_narrow_weights(axis);
    if (axis.knob != &knobs::precision && axis.knob != &knobs::fallback) continue;
    has_axis = has_axis || (axis.knob == &knobs::precision && axis.glob.empty());
    const std::string text = expression_text({&axis, 1});
    std::erase_if(axis.values, [&](const std::string& value) { return !lists(all, value); });
    if (axis.values.empty()) {
      throw UserError("'{}' asks for no precision that --precision allows ({}); change one of them", text,
                      fmt::join(all.values, ", "));
    }
  }
  if (!has_axis) space.insert(space.begin(), all);
  return space;
}

Expression without_8_bits(Expression space) {
  for (Axis& axis : space) {
    if (!drop_narrow_weights(axis))
      throw UserError("-{}={} needs real samples to be judged on. Give --data DIR", axis.knob->name,
                      axis.values[0]);
    if (axis.knob != &knobs::precision) continue;
    const std::string first = axis.values[0];
    drop_8_bits(axis);
    if (axis.values.empty())
      throw UserError("{} needs real samples to take its scales from. Give --data DIR", first);
  }
  return space;
}

std::optional<std::string> value_on(const Route& route, const Axis& axis) {
  for (const Route::Setting& setting : route.settings()) {
    if (sets(setting, axis)) return setting.value;
  }
  return axis.glob.empty() ? std::optional(std::string(axis.knob->default_value)) : std::nullopt;
}

Route pinned_route(const Expression& space) {
  Route route;
  for (const Axis& axis : space) {
    if (axis.values.size() == 1) route = axis.set(route, axis.values[0]);
  }
  return route;
}

bool varies_by_region(const Expression& space, const Axis& axis) {
  const Knob& knob = *axis.knob;
  // A schedule acts between layers, where their times do not show it. Streams are judged in whole runs.
  const bool shows = knob.stage != Knob::Stage::schedule || &knob == &knobs::streams;
  return axis.glob.empty() && axis.values.size() > 1 && knob.scope == Knob::Scope::layer &&
         knob.numerics == Knob::Numerics::keeps && shows && &knob != &knobs::select &&
         &knob != &knobs::tactic && std::ranges::count(space, &knob, &Axis::knob) == 1;
}

Route with_regions_of(const Expression& space, Route route, const Route& other, const Knob* except) {
  for (const Route::Setting& setting : other.settings()) {
    if (setting.knob != except && is_for_a_region(space, setting))
      route = route.with(*setting.knob, setting.value, setting.glob);
  }
  return route;
}

Route varied(const Expression& space, const Route& route, const Axis& changed, const std::string& value) {
  Route result;
  for (const Axis& axis : space) {
    std::optional<std::string> chosen = axis.values.size() == 1 ? axis.values[0] : value_on(route, axis);
    if (axis.knob == changed.knob && axis.glob == changed.glob) chosen = value;
    if (chosen) result = axis.set(result, *chosen);
  }
  return with_regions_of(space, result, route, changed.knob);
}

Route moved_into(const Expression& space, const Route& route) {
  Route result;
  for (const Axis& axis : space) {
    const std::string value = value_on(route, axis).value_or(std::string(route.get(*axis.knob)));
    result = axis.set(result, lists(axis, value) ? value : axis.values[0]);
  }
  return with_regions_of(space, result, route);
}

bool allows(const Expression& space, const Route& route) {
  const auto listed = [&](const Route::Setting& setting) {
    const auto has = [&](const Axis& axis) { return sets(setting, axis) && lists(axis, setting.value); };
    return std::ranges::any_of(space, has) || is_for_a_region(space, setting);
  };
  const auto kept = [&](const Axis& axis) {
    return axis.values.size() > 1 || value_on(route, axis) == axis.values[0];
  };
  return std::ranges::all_of(route.settings(), listed) && std::ranges::all_of(space, kept);
}

Route without(const Route& route, const Route::Setting& dropped) {
  Route result;
  for (const Route::Setting& setting : route.settings()) {
    if (setting != dropped) result = result.with(*setting.knob, setting.value, setting.glob);
  }
  return result;
}

Route precision_only(const Route& route) {
  Route result;
  for (const Route::Setting& setting : route.settings()) {
    const Knob& knob = *setting.knob;
    if (&knob == &knobs::precision || &knob == &knobs::fallback || &knob == &knobs::error_budget ||
        steers_scales(knob) || steers_packing(knob)) {
      result = result.with(knob, setting.value, setting.glob);
    }
  }
  return result;
}

}  // namespace ridgeline
