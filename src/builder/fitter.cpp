#include "builder/fitter.h"

#include <fmt/format.h>

#include "accuracy/held_out.h"
#include "builder/calibration.h"
#include "knobs/fitting_knobs.h"
#include "knobs/graph_knobs.h"

namespace ridgeline {
namespace {

using Clock = std::chrono::steady_clock;

constexpr size_t fewest_calibration_samples = 8;
/// Each layer's error is measured on this many samples. Whole engines are still checked on all.
constexpr size_t probe_samples = 3;

}  // namespace

bool needs_samples(const Route& route) {
  return asks_for_8_bits(route) || parse_error_budget(route.get(knobs::error_budget));
}

Fitter::Fitter(Builder& builder, Source source) : builder_(builder), source_(std::move(source)) {
  for (size_t index = 0; index < source_.count; ++index) {
    if (!is_held_out(index)) indices_.push_back(index);
  }
}

Fitter::~Fitter() = default;

std::optional<Clock::time_point> Fitter::deadline() const {
  if (!source_.time_limit) return std::nullopt;
  return Clock::now() + std::chrono::duration_cast<Clock::duration>(*source_.time_limit);
}

Calibration& Fitter::calibration() {
  if (calibration_) return *calibration_;
  Pacing pacing;
  calibration_ = std::make_unique<Calibration>(builder_, [&](size_t index) {
    source_.report(fmt::format("calibrating on sample {}/{}", index + 1, indices_.size()));
    if (index == 0) pacing.deadline = deadline();
    const bool more = index < indices_.size() && (index < fewest_calibration_samples || !pacing.expired());
    return more ? std::optional(source_.inputs(indices_[index])) : std::nullopt;
  });
  return *calibration_;
}

const std::vector<LayerCost>& Fitter::costs(const Route& route, const Findings& findings) {
  // A knob that changes nothing in this model leaves the fingerprint as it is.
  std::string key = builder_.fingerprint(builder_.plan(arithmetic_of(route), {}, findings)).hex();
  for (const Route::Setting& setting : route.settings()) {
    if (setting.knob != &knobs::fallback && setting.knob != &knobs::precision) continue;
    key += fmt::format("\n{}@{}={}", setting.knob->name, setting.glob, setting.value);
  }
  if (const auto found = costs_.find(key); found != costs_.end()) return found->second;
  std::vector<std::vector<Tensor>> samples;
  const size_t count = std::min(probe_samples, indices_.size());
  for (size_t i = 0; i < count; ++i) samples.push_back(source_.inputs(indices_[i * indices_.size() / count]));
  const Pacing pacing{deadline(), [&](size_t done, size_t total) {
                        source_.report(fmt::format("measuring layers {}/{}", done, total));
                      }};
  return costs_[key] = measure_layer_costs(builder_, route, findings, samples, pacing);
}

Findings Fitter::fit(const Route& route, std::vector<KeptWide> fragile) {
  check_precisions(route, builder_.device());
  Findings findings{.fragile = std::move(fragile)};
  if (asks_for_8_bits(route)) findings.scales = calibration().scales(route, builder_.device());
  if (const std::optional<double> budget = parse_error_budget(route.get(knobs::error_budget))) {
    findings.spared = spare_layers(costs(route, findings), *budget);
  }
  return findings;
}

}  // namespace ridgeline
