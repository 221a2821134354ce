#include "builder/fitter.h"

#include <fmt/format.h>

#include <algorithm>
#include "builder/assignment.h"
#include "builder/calibration.h"
#include "builder/folds.h"
#include "builder/input_ranges.h"
#include "builder/moments.h"
#include "builder/safe_lowering.h"
#include "knobs/fitting_knobs.h"
#include "knobs/graph_knobs.h"
#include "knobs/route_text.h"
#include "passes/fuse_blocks.h"
#include "passes/pack_weights.h"
#include "passes/quantised_layer.h"

namespace ridgeline {
namespace {

using Clock = std::chrono::steady_clock;

/// Each layer's error is measured on this many samples. Whole engines are still checked on all.
constexpr size_t probe_samples = 3;
/// A sample that loses this many times as much as any of those has a weakness that they lack.
constexpr double outlying = 1.5;

}  // namespace

bool needs_samples(const Route& route) {
  return asks_for_8_bits(route) || asks_for_feedback(route) ||
         parse_error_budget(route.get(knobs::error_budget));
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

const InputRanges& Fitter::ranges() {
  if (ranges_) return *ranges_;
  ranges_ = std::make_unique<InputRanges>(builder_.graph(), source_.count, [&](size_t index) {
    source_.report(fmt::format("reading sample {}/{}", index + 1, source_.count));
    return source_.inputs(index);
  });
  return *ranges_;
}

SampleSource Fitter::tamed_samples() {
  ranges();
  return [this](size_t index) {
    const size_t count = source_.count;
    source_.report(fmt::format("calibrating on sample {}/{}", std::min(index + 1, count), count));
    return index < count ? std::optional(tamed_inputs(index)) : std::nullopt;
  };
}

Calibration& Fitter::calibration() {
  if (!calibration_)
    calibration_ = std::make_unique<Calibration>(builder_, tamed_samples(), ranges().first_multiple());
  return *calibration_;
}

bool Fitter::needs_scales(const passes::Target& target) {
  if (!asks_for_8_bits(target.route)) return false;
  if (!target.can.packed_gemms) return true;
  if (!plain_) plain_ = lowered_graph(builder_.graph(), builder_.plan(passes::with_plain_layers()));
  return std::ranges::any_of(plain_->nodes, [&](const Node& node) {
    return passes::quantisable_weights(*plain_, node) &&
           passes::needs_scales(target, std::holds_alternative<MatMul>(node.op), node.sources);
  });
}

std::vector<Tensor> Fitter::tamed_inputs(size_t index) const {
  return ranges_ ? ranges_->tamed(source_.inputs(index)) : source_.inputs(index);
}

std::vector<KeptWide> Fitter::fragile_under(const Route& route) {
  if (!has_narrow_range(route)) return {};
  const Route fusions = fusions_of(route);
  const std::string text = route_text(fusions);
  if (!fingerprints_.contains(text))
    fingerprints_.emplace(text, builder_.fingerprint(builder_.plan(fusions)));
  const Hash key = fingerprints_[text];
  if (const auto found = fragile_.find(key); found != fragile_.end()) return found->second;
  return fragile_[key] = fragile_nodes(builder_, fusions, [&](size_t index) {
           source_.report("measuring ranges");
           return index < source_.count ? std::optional(source_.inputs(index)) : std::nullopt;
         });
}

Findings Fitter::without_fold(const Route& route, Findings findings, size_t fold) {
  // A spared layer keeps its numbers, so that routes which differ only in their budgets share the rest.
  const Findings chosen{.forms = findings.forms};
  const passes::Target target(route, builder_.device(), chosen);
  findings.scales = needs_scales(target) ? calibration().scales(target, fold) : std::vector<InputScale>();
  findings.guard = findings.scales.empty() ? std::vector<InputBounds>() : ranges_->bounds(fold);
  if (asks_for_feedback(route)) {
    if (!moments_) moments_ = std::make_unique<Moments>(builder_, tamed_samples(), source_.count);
    findings.moments = moments_->of(target, fold);
  }
  return findings;
}

std::optional<size_t> Fitter::outlier(const Route& route, const Findings& findings) {
  const Pacing pacing{deadline()};
  Execution exact(builder_.load(builder_.plan({})));
  double worst_probe = 0, worst_other = 0;
  std::optional<size_t> found;
  for (size_t fold = 0; fold < std::min(held_out_fold, source_.count); ++fold) {
    source_.report("looking for the sample that suffers most");
    Execution narrow(
        builder_.load(builder_.plan(arithmetic_of(route), {}, without_fold(route, findings, fold))));
    for (size_t index = fold; index < source_.count; index += fold_count) {
      if (!is_probe(index) && pacing.expired()) continue;
      const std::vector<Tensor> inputs = tamed_inputs(index);
      const double loss = relative_error(narrow.infer(inputs), exact.infer(inputs));
      double& worst = is_probe(index) ? worst_probe : worst_other;
      if (loss > worst && !is_probe(index)) found = index;
      worst = std::max(worst, loss);
    }
  }
  return worst_other > outlying * worst_probe ? found : std::nullopt;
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
  for (const size_t index : probes_) samples.push_back(tamed_inputs(index));
  // An outlier often suffers from values past the scales, so it is probed with scales that have not seen it.
  const std::optional<size_t> worst =
      source_.count > probes_.size() ? outlier(route, findings) : std::nullopt;
  if (worst) samples.push_back(tamed_inputs(*worst));
  const bool tries_static = may_choose_static(route, builder_.device());
  const Findings probed = without_fold(tries_static ? route.with(knobs::input_scales, "static") : route,
                                       findings, worst ? fold_of(*worst) : no_fold);
  const Pacing pacing{deadline(), [&](size_t done, size_t total) {
                        source_.report(fmt::format("measuring layers {}/{}", done, total));
                      }};
  return costs_[key] = measure_layer_costs(builder_, route, probed, samples, pacing);
}

Findings Fitter::fit(const Route& route) {
  check_precisions(route, builder_.device());
  Findings findings = without_fold(route, {.fragile = fragile_under(route)}, no_fold);
  if (const std::optional<double> budget = parse_error_budget(route.get(knobs::error_budget))) {
    const Findings chosen = assign_layers(costs(route, findings), *budget);
    findings.spared = chosen.spared;
    findings.forms = chosen.forms;
    if (!chosen.forms.empty()) findings = without_fold(route, findings, no_fold);
  }
  return findings;
}

Findings Fitter::refit(const Plan& plan, size_t left_out) {
  return without_fold(plan.route, plan.findings, left_out);
}

bool Fitter::is_probe(size_t sample) const { return std::ranges::count(probes_, sample) > 0; }

}  // namespace ridgeline
