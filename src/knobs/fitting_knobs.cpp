#include "knobs/fitting_knobs.h"

#include <algorithm>
#include <charconv>

#include "base/error.h"
#include "knobs/graph_knobs.h"

namespace ridgeline {

std::optional<double> parse_error_budget(std::string_view value) {
  if (value == knobs::error_budget.default_value) return std::nullopt;
  double budget = 0;
  const auto [end, error] = std::from_chars(value.begin(), value.end(), budget);
  if (error == std::errc() && end == value.end() && budget >= 0) return budget;
  throw UserError("knob 'error_budget' has no value '{}'. It takes off, inf or an error such as 0.01", value);
}

bool asks_for(const Route& route, Precision precision) {
  return std::ranges::any_of(route.settings(), [&](const Route::Setting& setting) {
    return (setting.knob == &knobs::precision || setting.knob == &knobs::fallback) &&
           setting.value == name_of(precision);
  });
}

bool asks_for_8_bits(const Route& route) {
  return asks_for(route, Precision::int8) || asks_for(route, Precision::fp8);
}

bool asks_for_feedback(const Route& route) {
  return std::ranges::any_of(route.settings(), [](const Route::Setting& setting) {
    return setting.knob == &knobs::weight_rounding && setting.value == "gptq";
  });
}

bool steers_packing(const Knob& knob) {
  return &knob == &knobs::input_scales || &knob == &knobs::rotation || &knob == &knobs::weight_precision ||
         &knob == &knobs::weight_group;
}

bool steers_levels(const Knob& knob) {
  return &knob == &knobs::fuse_requantise || &knob == &knobs::quantise_in_norms ||
         &knob == &knobs::quantise_in_attention || &knob == &knobs::quantise_in_products;
}

bool steers_scales(const Knob& knob) {
  return &knob == &knobs::calibration || &knob == &knobs::percentile || &knob == &knobs::smoothing ||
         &knob == &knobs::bias_correction || &knob == &knobs::weight_scales ||
         &knob == &knobs::weight_rounding;
}

}  // namespace ridgeline
