#include "compiler/evidence.h"

#include <fmt/format.h>

#include <cmath>

#include "base/error.h"
#include "base/log.h"
#include "builder/folds.h"
#include "data/samples.h"
#include "measure/tolerance.h"

namespace ridgeline::compiler {
namespace {

/// With fewer samples than this, those held out tell little of new data.
constexpr size_t enough_samples = 16;

}  // namespace

Evidence evidence_for(const std::shared_ptr<Engine>& engine, Judge judge, Call& call,
                      const std::shared_ptr<Engine>& twin) {
  const std::vector<api::Port>& ports = engine->outputs();
  const Samples& samples = judge.samples();
  Context context(engine);
  std::optional<Context> refitted = twin ? std::optional(Context(twin)) : std::nullopt;
  const bool has_statistics = engine->plans().front().findings.has_statistics();
  std::vector<SampleLosses> meters(ports.size());
  for (size_t index = 0; index < samples.size(); ++index) {
    call.step(fmt::format("checking sample {}/{}", index + 1, samples.size()));
    const bool held_out = fold_of(index) == held_out_fold;
    Judged judged = judge.run(context, index);
    judged.add_to(meters, held_out && !has_statistics);
    if (held_out && refitted) {
      judged.outputs = judge.infer(*refitted, index);
      judged.add_to(meters, true);
    }
    for (size_t i = 0; i < ports.size(); ++i) {
      // `rel-l2` is infinite against a reference of zeros too, so only `linf` tells a NaN.
      if (std::isfinite(meters[i].loss(Metric::linf))) continue;
      const std::string reason = shape_reason({i, ports[i].name}, INFINITY, meters[i].shape_difference());
      if (!reason.empty())
        throw UserError("no engine is written, since on sample '{}' {}", samples.name(index), reason);
      throw UserError(
          "on sample '{}', output '{}' and its reference differ by a NaN or an infinity, so no engine is "
          "written. Use a wider --precision, or let 'ridgeline tune' find one",
          samples.name(index), ports[i].name);
    }
  }
  Evidence evidence{.samples = static_cast<int64_t>(samples.size())};
  for (size_t i = 0; i < ports.size(); ++i) {
    Evidence::Loss& loss = evidence.losses.emplace_back(ports[i].name, std::string(name_of(Metric::rel_l2)),
                                                        meters[i].loss(Metric::rel_l2));
    if (engine->plans().front().findings.fitted() && meters[i].held_out_count() > 0)
      loss.held_out = meters[i].held_out_loss(Metric::rel_l2);
  }
  return evidence;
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

std::vector<Tolerance> tolerances_of(const Plan& plan, const std::vector<std::string>& given,
                                     const std::string& metric_name, const std::vector<std::string>& outputs,
                                     const std::string& engine) {
  const std::vector<Evidence::Loss> recorded =
      was_tuned(plan) ? plan.evidence->losses : std::vector<Evidence::Loss>();
  const auto is_known = [](const Evidence::Loss& loss) {
    return std::ranges::count(names_of(Metric{}).first(metric_count), loss.metric) > 0;
  };
  const bool usable = !recorded.empty() && std::ranges::all_of(recorded, is_known);
  if (!given.empty()) {
    const bool one = usable && std::ranges::count(recorded, recorded[0].metric, &Evidence::Loss::metric) ==
                                   std::ssize(recorded);
    const std::string metric = !metric_name.empty() ? metric_name : one ? recorded[0].metric : "rel-l2";
    return parse_tolerances(given, metric_named(metric), outputs);
  }
  if (!metric_name.empty())
    throw UserError("--metric needs a --tolerance, since the engine's are for its own metrics");
  if (!usable) {
    throw UserError("'{}' was {}, so it has no tolerance to be held to. Give --tolerance X", engine,
                    recorded.empty() ? "not tuned" : "tuned by a metric of your own");
  }
  std::vector<Tolerance> tolerances;
  for (const Evidence::Loss& loss : recorded) {
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (loss.output.empty() || loss.output == outputs[i])
        tolerances.push_back({i, outputs[i], metric_named(loss.metric), loss.tolerance});
    }
  }
  return tolerances;
}

}  // namespace ridgeline::compiler
