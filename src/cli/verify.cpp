#include "cli/verify.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "accuracy/bound.h"
#include "base/log.h"
#include "builder/folds.h"
#include "flexible/flexible_engine.h"

namespace ridgeline::cli {
namespace {

/// With fewer samples than this, those held out tell little of new data.
constexpr size_t enough_samples = 16;

using Infer = std::function<std::vector<Tensor>(const std::vector<Tensor>&)>;

Verification compare(const Infer& route, const Infer& default_route, const std::vector<DeclaredPort>& ports,
                     bool fitted, const Samples& samples) {
  Verification result{{.samples = static_cast<int64_t>(samples.size())}};
  std::vector<SampleLosses> meters(ports.size());
  for (size_t index = 0; index < samples.size(); ++index) {
    Sample sample = samples.load(index);
    const std::vector<Tensor> outputs = route(sample.inputs);
    std::vector<Tensor> defaults;
    if (!std::ranges::all_of(sample.outputs, &std::optional<Tensor>::has_value)) {
      defaults = default_route(sample.inputs);
    }
    for (size_t i = 0; i < outputs.size(); ++i) {
      const Tensor& reference = sample.outputs[i] ? *sample.outputs[i] : defaults[i];
      fold_of(index) == held_out_fold ? meters[i].add_held_out(outputs[i], reference)
                                      : meters[i].add_fitted(outputs[i], reference);
      // `rel-l2` is infinite against a reference of zeros too, so only `linf` tells a NaN.
      if (!result.fault && std::isinf(meters[i].loss(Metric::linf))) result.fault = {index, ports[i].name};
    }
  }
  for (size_t i = 0; i < ports.size(); ++i) {
    Evidence::Loss& loss =
        result.evidence.losses.emplace_back(ports[i].name, std::string(name_of(Metric::rel_l2)));
    loss.loss = meters[i].loss(Metric::rel_l2);
    if (fitted && meters[i].held_out_count() > 0) loss.held_out = meters[i].held_out_loss(Metric::rel_l2);
  }
  return result;
}

}  // namespace

Verification verify(Builder& builder, const Plan& plan, const Samples& samples) {
  Context context(builder.load(plan));
  std::optional<Context> plain;
  const auto default_route = [&](const std::vector<Tensor>& inputs) {
    if (!plain) plain.emplace(builder.load(builder.plan({})));
    return plain->infer(inputs);
  };
  return compare(std::bind_front(&Context::infer, &context), default_route,
                 declared_ports(builder.graph(), builder.graph().outputs), plan.findings.fitted(), samples);
}

Verification verify(const StoredFlexible& engine, const std::shared_ptr<Device>& device,
                    const Samples& samples) {
  StoredFlexible unchanged = engine;
  unchanged.plans.front().route = {};
  FlexibleEngine routed(engine, device), plain(unchanged, device);
  return compare(std::bind_front(&FlexibleEngine::infer, &routed),
                 std::bind_front(&FlexibleEngine::infer, &plain), engine.model->outputs(), false, samples);
}

void warn_of_few_samples(const Plan& plan) {
  const auto samples = static_cast<size_t>(plan.evidence->samples);
  if (!plan.findings.fitted() || samples >= enough_samples) return;
  log::warning(
      fmt::format("this engine was fitted to its samples, and {} of the {} could be held out of the fit. "
                  "That is too few to tell "
                  "its loss on new data: give at least {} samples",
                  samples / fold_count, samples, enough_samples));
}

}  // namespace ridgeline::cli
