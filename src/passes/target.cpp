#include "passes/target.h"

#include <algorithm>

#include "base/text.h"
#include "knobs/fitting_knobs.h"

namespace ridgeline::passes {
namespace {

Precision precision_named(std::string_view name) {
  const auto names = names_of(Precision{});
  return static_cast<Precision>(std::ranges::find(names, name) - names.begin());
}

}  // namespace

Target::Target(const Route& route, const DeviceInfo& device, const std::vector<KeptWide>& spared_layers)
    : route(route), device(device) {
  for (const KeptWide& layer : spared_layers) spared.insert(layer.sources.begin(), layer.sources.end());
}

bool Target::has(Precision precision) const {
  return precision == Precision::fp32 || std::ranges::count(device.precisions, precision) > 0;
}

Target::Asked Target::asked_precision(Route::Layer layer) const {
  std::optional<Precision> widest;
  for (const std::string& name : layer) {
    const bool named = std::ranges::any_of(route.settings(), [&](const Route::Setting& setting) {
      return setting.knob == &knobs::precision && !setting.glob.empty() && glob_matches(setting.glob, name);
    });
    if (!named) continue;
    const Precision asked = precision_named(route.get(knobs::precision, {&name, 1}));
    widest = std::min(widest.value_or(asked), asked);
  }
  if (widest) return {*widest, true};
  const Precision usual = precision_named(route.get(knobs::precision));
  if (layer.empty() || !spared.contains(layer[0])) return {usual, false};
  const Precision fallback = precision_named(route.get(knobs::fallback, layer));
  return {fallback < usual ? fallback : Precision::fp32, false};
}

Precision Target::precision(Route::Layer layer, DType type) const {
  if (!computes_in_f32(type)) return Precision::fp32;
  Asked asked = asked_precision(layer);
  if (is_8_bit(asked.precision)) asked = {precision_named(route.get(knobs::fallback, layer)), false};
  const bool keeps_own = type != DType::f32 && !is_16_bit(asked.precision) && !asked.by_name;
  const Precision wanted = keeps_own ? precision_of(type) : asked.precision;
  return has(wanted) ? wanted : Precision::fp32;
}

double Target::hiding_mask(Route::Layer layer, DType type) const {
  if (route.get(knobs::weak_masks, layer) == "hide") return -1e4;
  // Scores that could outweigh these would be about to overflow FP16, or be whole numbers in FP32.
  return type == DType::f16 ? -65504 : -0x1p24;
}

}  // namespace ridgeline::passes
