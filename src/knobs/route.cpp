#include "knobs/route.h"

#include <algorithm>
#include <charconv>

#include "base/error.h"
#include "base/text.h"
#include "knobs/fitting_knobs.h"

namespace ridgeline {

Route Route::with(const Knob& knob, std::string value, std::string glob) const {
  const std::vector<std::string> values = knob.values();
  if (!values.empty() && std::ranges::find(values, value) == values.end()) {
    throw UserError("knob '{}' has no value '{}'. Did you mean '{}'? It takes {}", knob.name, value,
                    nearest_name(value, values), knob.value_list);
  }
  if (&knob == &knobs::error_budget) parse_error_budget(value);
  if (!glob.empty() && knob.scope == Knob::Scope::model) {
    throw UserError("knob '{}' holds for the whole model; leave out '@{}'", knob.name, glob);
  }
  Route next = *this;
  std::erase_if(next.settings_, [&](const Setting& old) { return old.knob == &knob && old.glob == glob; });
  if (!glob.empty()) {
    next.settings_.push_back({&knob, std::move(glob), std::move(value)});
  } else if (value != knob.default_value) {
    const auto place = std::ranges::find_if(next.settings_, [&](const Setting& other) {
      return !other.glob.empty() || other.knob->name > knob.name;
    });
    next.settings_.insert(place, {&knob, "", std::move(value)});
  }
  return next;
}

std::string_view Route::get(const Knob& knob, Layer layer) const {
  std::string_view value = knob.default_value;
  for (const Setting& setting : settings_) {
    if (setting.knob != &knob) continue;
    const auto matches = [&](const std::string& name) { return glob_matches(setting.glob, name); };
    if (setting.glob.empty() || std::ranges::any_of(layer, matches)) value = setting.value;
  }
  return value;
}

std::optional<int64_t> Route::number(const Knob& knob, Layer layer) const {
  const std::string_view text = get(knob, layer);
  int64_t value = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
  return error == std::errc() && end == text.end() ? std::optional(value) : std::nullopt;
}

}  // namespace ridgeline
