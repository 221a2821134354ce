#include "compiler/tuning/winner.h"

#include <algorithm>
#include <charconv>
#include <cmath>

namespace ridgeline::compiler {
namespace {

/// The conditions of a run say "atol 0.001, rtol 0" under "l0", or else among the metrics.
std::optional<double> recorded_closeness(const Run& run, std::string_view label) {
  const auto l0 = run.conditions.find("l0");
  const bool gated = std::ranges::count(run.gate.tolerances, Metric::l0, &Tolerance::metric) > 0;
  if (l0 == run.conditions.end() && !gated) return std::nullopt;
  const std::string& text = gated ? run.conditions.at("metrics") : l0->second;
  const size_t place = text.rfind(label);
  if (place == std::string::npos) return std::nullopt;
  double value = 0;
  std::from_chars(text.data() + place + label.size(), text.data() + text.size(), value);
  return value;
}

}  // namespace

Closeness closeness_of(const Run& run) {
  return {recorded_closeness(run, "atol ").value_or(Closeness().atol),
          recorded_closeness(run, "rtol ").value_or(Closeness().rtol)};
}

Plan winning_plan(const Standings& standings, const Study& study, std::string_view origin) {
  const Trial& winner = *standings.find(standings.run().winner);
  Plan plan = parse_plan(study.plan(winner.id), origin);
  Evidence& evidence = plan.evidence.emplace();
  const std::vector<double> losses = standings.losses(winner);
  for (size_t i = 0; i < losses.size(); ++i) {
    const Tolerance& tolerance = standings.gate().tolerances[i];
    evidence.losses.push_back({tolerance.name, std::string(name_of(tolerance.metric)), losses[i],
                               tolerance.limit, held_out_loss(winner, tolerance)});
  }
  evidence.samples = standings.run().sample_count();
  evidence.random_samples = standings.run().has_random_samples();
  evidence.coverage = standings.coverage(winner);
  evidence.latency_ms = standings.latency_ms(winner);
  evidence.default_latency_ms = standings.latency_ms(*standings.default_trial());
  evidence.mixed_shapes = standings.run().conditions.contains("samples' shapes");
  if (const auto hash = standings.run().conditions.find("samples' hash");
      hash != standings.run().conditions.end())
    evidence.samples_hash = hash->second;
  if (std::isfinite(standings.gate().max_latency_ms))
    evidence.max_latency_ms = standings.gate().max_latency_ms;
  evidence.atol = recorded_closeness(standings.run(), "atol ");
  evidence.rtol = recorded_closeness(standings.run(), "rtol ");
  return plan;
}

}  // namespace ridgeline::compiler
