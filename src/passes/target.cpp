#include "passes/target.h"

#include <algorithm>

#include "base/parallel.h"
#include "base/text.h"
#include "knobs/fitting_knobs.h"

namespace ridgeline::passes {
namespace {

Precision precision_named(std::string_view name) {
  const auto names = names_of(Precision{});
  return static_cast<Precision>(std::ranges::find(names, name) - names.begin());
}

}  // namespace

Target::Target(const Route& route, const DeviceInfo& device, const Findings& findings)
    : route(route), device(device) {
  for (const KeptWide& layer : findings.spared) spared.insert(layer.sources.begin(), layer.sources.end());
  for (const LayerSetting& setting : findings.forms) {
    for (const std::string& source : setting.sources) forms_.emplace(source, &setting);
  }
  for (const InputMoments& moments : findings.moments) moments_.emplace(moments.node, &moments);
}

std::string_view Target::get(const Knob& knob, Route::Layer layer) const {
  if (!layer.empty()) {
    for (auto [entry, end] = forms_.equal_range(layer[0]); entry != end; ++entry) {
      if (entry->second->knob == knob.name) return entry->second->value;
    }
  }
  return route.get(knob, layer);
}

int Target::threads() const { return can.on_host ? device.processors : available_threads(); }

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
  if (layer.empty() || !spared.contains(layer[0]))
    return {precision_named(get(knobs::precision, layer)), false};
  const Precision usual = precision_named(route.get(knobs::precision));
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

std::optional<int64_t> Target::weight_bits(Route::Layer layer) const {
  const std::string_view asked = get(knobs::weight_precision, layer);
  const Asked precision = asked_precision(layer);
  // A layer that is pinned or spared is meant to lose nothing, unless its weights are named too.
  const bool stays_wide =
      (precision.by_name && !is_8_bit(precision.precision)) || (!layer.empty() && spared.contains(layer[0]));
  if (asked == "same" || !can.packed_gemms || (stays_wide && asked == route.get(knobs::weight_precision)))
    return std::nullopt;
  return asked == "int4" ? 4 : 8;
}

std::optional<int64_t> Target::weight_group(Route::Layer layer, int64_t bits) const {
  const std::string_view asked = get(knobs::weight_group, layer);
  if (asked == "auto") return bits == 4 ? std::optional(32) : std::nullopt;
  return std::stoll(std::string(asked));
}

std::shared_ptr<const InputMoments> Target::moments_of(const Node& node, int64_t depth) const {
  const auto found = moments_.find(node.sources[0]);
  const bool applies = found != moments_.end() && std::ssize(found->second->own) == depth &&
                       get(knobs::weight_rounding, node) == "gptq";
  return applies ? std::make_shared<const InputMoments>(*found->second) : nullptr;
}

}  // namespace ridgeline::passes
