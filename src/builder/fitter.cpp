#include "builder/fitter.h"

#include <fmt/format.h>

#include <algorithm>
#include "builder/calibration.h"
#include "builder/folds.h"
#include "knobs/fitting_knobs.h"
#include "knobs/graph_knobs.h"

namespace ridgeline {
namespace {

using Clock = std::chrono::steady_clock;

/// Enough to fit to 8 without the fold that is left out.
constexpr size_t fewest_calibration_samples = 10;
/// Each layer's error is measured on this many samples. Whole engines are still checked on all.
constexpr size_t probe_samples = 3;

}  // namespace

bool needs_samples(const Route& route) {
  return asks_for_8_bits(route) || parse_error_budget(route.get(knobs::error_budget));
}

Fitter::Fitter(Builder& builder, Source source) : builder_(builder), source_(std::move(source)) {
  std::vector<size_t> fitted;
  for (size_t index = 0; index < source_.count; ++index) {
    if (fold_of(index) != held_out_fold) fitted.push_back(index);
  }
  const size_t count = std::min(probe_samples, fitted.size());
  for (size_t i = 0; i < count; ++i) probes_.push_back(fitted[i * fitted.size() / count]);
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
    source_.report(fmt::format("calibrating on sample {}/{}", index + 1, source_.count));
    if (index == 0) pacing.deadline = deadline();
    const bool more = index < source_.count && (index < fewest_calibration_samples || !pacing.expired());
    return more ? std::optional(source_.inputs(index)) : std::nullopt;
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
  for (const size_t index : probes_) samples.push_back(source_.inputs(index));
  const Pacing pacing{deadline(), [&](size_t done, size_t total) {
                        source_.report(fmt::format("measuring layers {}/{}", done, total));
                      }};
  return costs_[key] = measure_layer_costs(builder_, route, findings, samples, pacing);
}

Findings Fitter::fit(const Route& route, std::vector<KeptWide> fragile) {
  check_precisions(route, builder_.device());
  Findings findings{.fragile = std::move(fragile)};
  if (asks_for_8_bits(route)) findings.scales = calibration().scales(route, builder_.device(), held_out_fold);
  if (const std::optional<double> budget = parse_error_budget(route.get(knobs::error_budget))) {
    findings.spared = spare_layers(costs(route, findings), *budget);
  }
  return findings;
}

Findings Fitter::refit(const Plan& plan, size_t left_out) {
  Findings findings = plan.findings;
  findings.scales = calibration().scales(plan.route, builder_.device(), left_out);
  return findings;
}

bool Fitter::is_probe(size_t sample) const { return std::ranges::count(probes_, sample) > 0; }

}  // namespace ridgeline
