#include "tuner/space.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "base/error.h"
#include "knobs/graph_knobs.h"

namespace ridgeline {
namespace {

bool lists(const Axis& axis, const std::string& value) { return std::ranges::count(axis.values, value) > 0; }

bool sets(const Route::Setting& setting, const Axis& axis) {
  return setting.knob == axis.knob && setting.glob == axis.glob;
}

Axis precision_axis(const std::vector<Precision>& precisions) {
  Axis axis{&knobs::precision, "", {std::string(knobs::precision.default_value)}};
  for (const Precision precision : precisions) {
    const std::string name(name_of(precision));
    if (!lists(axis, name)) axis.values.push_back(name);
  }
  return axis;
}

}  // namespace

Expression device_space(const DeviceInfo& device) {
  Expression space;
  for (const Knob* knob : all_knobs()) {
    if (knob == &knobs::precision) {
      space.push_back(precision_axis(device.precisions));
    } else if (knob->acts_on(device.kind) && !knob->value_list.empty()) {
      space.push_back({knob, "", knob->values()});
    }
  }
  return space;
}

Expression with_precisions(Expression space, const std::vector<Precision>& allowed) {
  const Axis all = precision_axis(allowed);
  bool has_axis = false;
  for (Axis& axis : space) {
    if (axis.knob != &knobs::precision) continue;
    has_axis = has_axis || axis.glob.empty();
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

Route varied(const Expression& space, const Route& route, const Axis& changed, const std::string& value) {
  Route result;
  for (const Axis& axis : space) {
    std::optional<std::string> chosen = axis.values.size() == 1 ? axis.values[0] : value_on(route, axis);
    if (axis.knob == changed.knob && axis.glob == changed.glob) chosen = value;
    if (chosen) result = axis.set(result, *chosen);
  }
  return result;
}

Route moved_into(const Expression& space, const Route& route) {
  Route result;
  for (const Axis& axis : space) {
    const std::string value = value_on(route, axis).value_or(std::string(route.get(*axis.knob)));
    result = axis.set(result, lists(axis, value) ? value : axis.values[0]);
  }
  return result;
}

bool allows(const Expression& space, const Route& route) {
  const auto listed = [&](const Route::Setting& setting) {
    return std::ranges::any_of(
        space, [&](const Axis& axis) { return sets(setting, axis) && lists(axis, setting.value); });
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
    if (setting.knob == &knobs::precision) result = result.with(*setting.knob, setting.value, setting.glob);
  }
  return result;
}

}  // namespace ridgeline
