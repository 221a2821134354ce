#include "cli/verify.h"

#include <algorithm>
#include <cmath>

#include "accuracy/metric.h"

namespace ridgeline::cli {

bool changes_numerics(const Route& route) {
  return std::ranges::any_of(route.settings(), [](const Route::Setting& setting) {
    return setting.knob->numerics == Knob::Numerics::changes;
  });
}

Verification verify(Builder& builder, const Plan& plan, const Samples& samples) {
  Context context(builder.load(plan));
  std::optional<Context> default_route;
  Verification result{{.samples = static_cast<int64_t>(samples.size())}};
  for (const Port& port : builder.graph().outputs) {
    result.evidence.losses.push_back({port.name, std::string(name_of(Metric::rel_l2))});
  }
  for (size_t index = 0; index < samples.size(); ++index) {
    Sample sample = samples.load(index);
    const std::vector<Tensor> outputs = context.infer(sample.inputs);
    std::vector<Tensor> defaults;
    if (!std::ranges::all_of(sample.outputs, &std::optional<Tensor>::has_value)) {
      if (!default_route) default_route.emplace(builder.load(builder.plan({})));
      defaults = default_route->infer(sample.inputs);
    }
    for (size_t i = 0; i < outputs.size(); ++i) {
      const Tensor& reference = sample.outputs[i] ? *sample.outputs[i] : defaults[i];
      // `rel-l2` is infinite against a reference of zeros too, so only `linf` tells a NaN.
      LossMeter relative(Metric::rel_l2);
      LossMeter largest(Metric::linf);
      relative.add(outputs[i], reference);
      largest.add(outputs[i], reference);
      Evidence::Loss& loss = result.evidence.losses[i];
      loss.loss = std::max(loss.loss, relative.loss());
      if (std::isinf(largest.loss())) result.faults.push_back({index, loss.output});
    }
  }
  return result;
}

}  // namespace ridgeline::cli
